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
('site', '', 'stamp', '{"format":1,"value":{"site":"F6SXVKOJD3NQDUQOQRTNQFUN7G","part":"MySQL server west "}}', NULL);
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
('cy', 0x8006478d016ac80064707373666475666500647a00010100717d05ff7491960b, '2026-01-04 10:00:00.000000', 'corrected', '1', '0', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478d016ac80064707373666475666500647a00010101717d05ff7491960b, '2026-01-04 10:00:00.000000', 'corrected', '1', '1', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478dd7fe6c0064707373666475666500647a00010200dc48a8d5b79944a1, '2026-01-04 11:00:00.000000', 'corrected', '2', '0', 'event', '0', '{"campaign_id":18}'),
('cy', 0x8006478eae92100073667573626475666500647a00010100717d05ff7491960b, '2026-01-04 12:00:00.000000', 'retracted', '1', '0', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478eae92100073667573626475666500647a00010101717d05ff7491960b, '2026-01-04 12:00:00.000000', 'retracted', '1', '1', 'event', '0', '{"campaign_id":17}'),
('cy', 0x8006478eae92100073667573626475666500647a0001020084fa6b282fb27837, '2026-01-04 12:00:00.000000', 'retracted', '2', '0', 'event', '1', '{}'),
('eve', 0x800647b53d1988006662736d7a0066776600010200dc48a8d5b79944a1, '2026-01-06 10:00:00.000000', 'early', '2', '0', 'event', '0', '{"campaign_id":18}');
CREATE TABLE `crossfade_lookups` (
  `entry` varbinary(1694) NOT NULL,
  `user_id` varbinary(512) NOT NULL,
  PRIMARY KEY (`entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_lookups VALUES
(0x63616d706169676e5f69640000313700008006478d016ac80064707373666475666500647a00010100717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478d016ac80064707373666475666500647a00010101717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478eae92100073667573626475666500647a00010100717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313700008006478eae92100073667573626475666500647a00010101717d05ff7491960b, 'cy'),
(0x63616d706169676e5f69640000313800008006478dd7fe6c0064707373666475666500647a00010200dc48a8d5b79944a1, 'cy'),
(0x63616d706169676e5f6964000031380000800647b53d1988006662736d7a0066776600010200dc48a8d5b79944a1, 'eve');
CREATE ALGORITHM=UNDEFINED SQL SECURITY INVOKER VIEW `crossfade_latest` AS select (convert(`e`.`user_id` using utf8mb4) collate utf8mb4_bin) AS `user_id`,`e`.`time` AS `time`,(convert(`e`.`id` using utf8mb4) collate utf8mb4_bin) AS `id`,`e`.`type` AS `type`,`e`.`version` AS `version`,`e`.`attributes` AS `attributes`,`e`.`user_id` AS `user_key`,`e`.`row_key` AS `row_key` from `crossfade_events` `e` where ((`e`.`marker` = 0) and (`e`.`retracted` = 0) and exists(select 1 from `crossfade_events` `later` FORCE INDEX (`by_time`) where ((`later`.`time` = `e`.`time`) and (`later`.`user_id` = `e`.`user_id`) and (`later`.`id` = `e`.`id`) and (`later`.`row_key` > `e`.`row_key`) and ((`later`.`marker` <> 0) or (`later`.`version` > `e`.`version`) or (cast(`later`.`type` as char charset binary) = cast(`e`.`type` as char charset binary))))) is false);
