CREATE TABLE `crossfade_cells` (
  `family` varbinary(64) NOT NULL,
  `row_key` varbinary(512) NOT NULL,
  `field` varbinary(1200) NOT NULL,
  `value` mediumblob NOT NULL,
  `expires` datetime(6) DEFAULT NULL,
  PRIMARY KEY (`family`,`row_key`,`field`),
  KEY `by_expiry` (`expires`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_cells VALUES
('site', '', 'stamp', '{"format":1,"value":{"site":"MM3UGV7ATIBVXEJFDBE3CUQORH","part":"MySQL server west "}}', NULL);
CREATE TABLE `crossfade_events` (
  `user_id` varbinary(512) NOT NULL,
  `row_key` varbinary(1052) NOT NULL,
  `time` datetime(6) NOT NULL,
  `id` varbinary(512) NOT NULL,
  `version` bigint NOT NULL,
  `marker` tinyint(1) NOT NULL,
  `type` varchar(255) COLLATE utf8mb4_bin NOT NULL,
  `retracted` tinyint(1) NOT NULL,
  `attributes` mediumtext COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`user_id`,`row_key`),
  KEY `by_time` (`time`,`id`,`user_id`,`row_key`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_events VALUES
('ann', 0x7ffffffffff0bdc0626236646366363a32633a343133653234323a3133333863673638633433373200626f6f00010100717d05ff7491960b, '1969-12-31 23:59:59.000000', 'aa5cbe591b9302d13190227bf57b3261', '1', '0', 'event', '0', '{"campaign_id":17}'),
('ann', 0x80064764c5bc0801662e3200626f6f0001010012725604bf3e5c90, '2026-01-02 10:00:00.000001', 'e-1', '1', '0', 'click', '0', '{"campaign_id":17,"click_id":"c-1","cost":15.0,"n":9007199254740993}'),
('ann', 0x800647a11f422800662e3300626f6f0001010049977e0c2d438714, '2026-01-05 10:00:00.000000', 'e-2', '1', '0', 'event', '0', 0x7b2263616d706169676e5f6964223a31372c226e6573746564223a7b226c697374223a5b6e756c6c2c747275652c22c3a9225d7d7d),
(0x62c3b662, 0x80064778e39368006d627368660063c4b76300010100b4547fe4e05bccc2, '2026-01-03 10:00:00.000000', 'large', '1', '0', 'event', '0', '{"campaign_id":18,"text":"«f×17000»"}'),
(0x62c3b662, 0x80064779ba270c006d706f682e77626d76660063c4b763000101000745bc2fafce47a6, '2026-01-03 11:00:00.000000', 'long-value', '1', '0', 'event', '0', '{"click_id":"«f×300»"}'),
('cy', 0x8006478d016ac80064707373666475666500647a00010100717d05ff7491960b, '2026-01-04 10:00:00.000000', 'corrected', '1', '0', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478d016ac80064707373666475666500647a00010101717d05ff7491960b, '2026-01-04 10:00:00.000000', 'corrected', '1', '1', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478dd7fe6c0064707373666475666500647a00010200dc48a8d5b79944a1, '2026-01-04 11:00:00.000000', 'corrected', '2', '0', 'event', '0', '{"campaign_id":18}'),
('cy', 0x8006478eae92100073667573626475666500647a00010100717d05ff7491960b, '2026-01-04 12:00:00.000000', 'retracted', '1', '0', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478eae92100073667573626475666500647a00010101717d05ff7491960b, '2026-01-04 12:00:00.000000', 'retracted', '1', '1', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478eae92100073667573626475666500647a0001020084fa6b282fb27837, '2026-01-04 12:00:00.000000', 'retracted', '2', '0', 'event', '1', '{}'),
('dee', 0x80064beb26c36000707866650065666600010100717d05ff7491960b, '2026-03-01 00:00:00.000000', 'owed', '1', '0', 'event', '0', '{"campaign_id":17}'),
('eve', 0x800647b53d1988006662736d7a0066776600010200dc48a8d5b79944a1, '2026-01-06 10:00:00.000000', 'early', '2', '0', 'event', '0', '{"campaign_id":18}');
CREATE TABLE `crossfade_lookups` (
  `entry` varbinary(1694) NOT NULL,
  `user_id` varbinary(512) NOT NULL,
  PRIMARY KEY (`entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_lookups VALUES
(0x63616d706169676e5f69640000313700007ffffffffff0bdc0626236646366363a32633a343133653234323a3133333863673638633433373200626f6f00010100717d05ff7491960b, 'ann'),
(0x63616d706169676e5f696400003137000080064764c5bc0801662e3200626f6f0001010012725604bf3e5c90, 'ann'),
(0x63616d706169676e5f69640000313700008006478d016ac80064707373666475666500647a00010100717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478d016ac80064707373666475666500647a00010101717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478eae92100073667573626475666500647a00010100717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478eae92100073667573626475666500647a00010101717d05ff7491960b, 'cy'),
(0x63616d706169676e5f6964000031370000800647a11f422800662e3300626f6f0001010049977e0c2d438714, 'ann'),
(0x63616d706169676e5f696400003137000080064beb26c36000707866650065666600010100717d05ff7491960b, 'dee'),
(0x63616d706169676e5f696400003138000080064778e39368006d627368660063c4b76300010100b4547fe4e05bccc2, 0x62c3b662),
(0x63616d706169676e5f69640000313800008006478dd7fe6c0064707373666475666500647a00010200dc48a8d5b79944a1, 'cy'),
(0x63616d706169676e5f6964000031380000800647b53d1988006662736d7a0066776600010200dc48a8d5b79944a1, 'eve'),
(0x636c69636b5f69640000632d31000080064764c5bc0801662e3200626f6f0001010012725604bf3e5c90, 'ann'),
(0x636c69636b5f69640000«6×382»32383862613066613030336336373130646430623366663530623064376663326265303537316562383562663337333232396135363734663062613436383836000080064779ba270c006d706f682e77626d76660063c4b763000101000745bc2fafce47a6, 0x62c3b662);
CREATE ALGORITHM=UNDEFINED SQL SECURITY INVOKER VIEW `crossfade_latest` AS select (convert(`e`.`user_id` using utf8mb4) collate utf8mb4_bin) AS `user_id`,`e`.`time` AS `time`,(convert(`e`.`id` using utf8mb4) collate utf8mb4_bin) AS `id`,`e`.`type` AS `type`,`e`.`version` AS `version`,`e`.`attributes` AS `attributes`,`e`.`user_id` AS `user_key`,`e`.`row_key` AS `row_key` from `crossfade_events` `e` where ((`e`.`marker` = 0) and (`e`.`retracted` = 0) and exists(select 1 from `crossfade_events` `later` FORCE INDEX (`by_time`) where ((`later`.`time` = `e`.`time`) and (`later`.`user_id` = `e`.`user_id`) and (`later`.`id` = `e`.`id`) and (`later`.`row_key` > `e`.`row_key`) and ((`later`.`marker` <> 0) or (`later`.`version` > `e`.`version`) or (cast(`later`.`type` as char charset binary) = cast(`e`.`type` as char charset binary))))) is false);
