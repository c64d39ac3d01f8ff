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
('site', '', 'stamp', '{"format":1,"value":{"site":"O6CE5S44AEII6JGD2XQGZ3IWSW","part":"MySQL server west "}}', NULL);
CREATE TABLE `crossfade_events` (
  `user_id` varbinary(512) NOT NULL,
  `time` datetime(6) NOT NULL,
  `id` varbinary(512) NOT NULL,
  `version` bigint NOT NULL,
  `marker` tinyint(1) NOT NULL,
  `digest` bigint unsigned NOT NULL,
  `type` varchar(255) COLLATE utf8mb4_bin NOT NULL,
  `retracted` tinyint(1) NOT NULL,
  `attributes` mediumtext COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`user_id`,`time`,`id`,`version`,`marker`,`digest`),
  KEY `by_time` (`time`,`id`,`user_id`,`version`,`marker`,`digest`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_events VALUES
('ann', '1969-12-31 23:59:59.000000', 'aa5cbe591b9302d13190227bf57b3261', '1', '0', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('ann', '2026-01-02 10:00:00.000001', 'e-1', '1', '0', '1329219418416110736', 'click', '0', '{"campaign_id":17,"click_id":"c-1","cost":15.0,"n":9007199254740993}'),
('ann', '2026-01-05 10:00:00.000000', 'e-2', '1', '0', '5302845677016155924', 'event', '0', 0x7b2263616d706169676e5f6964223a31372c226e6573746564223a7b226c697374223a5b6e756c6c2c747275652c22c3a9225d7d7d),
(0x62c3b662, '2026-01-03 10:00:00.000000', 'large', '1', '0', '12994151445864107202', 'event', '0', '{"campaign_id":18,"text":"«f×17000»"}'),
(0x62c3b662, '2026-01-03 11:00:00.000000', 'long-value', '1', '0', '524031844657547174', 'event', '0', '{"click_id":"«f×300»"}'),
('cy', '2026-01-04 10:00:00.000000', 'corrected', '1', '0', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('cy', '2026-01-04 10:00:00.000000', 'corrected', '1', '1', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('cy', '2026-01-04 11:00:00.000000', 'corrected', '2', '0', '15873122522529088673', 'event', '0', '{"campaign_id":18}'),
('cy', '2026-01-04 12:00:00.000000', 'retracted', '1', '0', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('cy', '2026-01-04 12:00:00.000000', 'retracted', '1', '1', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('cy', '2026-01-04 12:00:00.000000', 'retracted', '2', '0', '9582088977527240759', 'event', '1', '{}'),
('dee', '2026-03-01 00:00:00.000000', 'owed', '1', '0', '8177699093105186315', 'event', '0', '{"campaign_id":17}'),
('eve', '2026-01-06 10:00:00.000000', 'early', '2', '0', '15873122522529088673', 'event', '0', '{"campaign_id":18}');
CREATE TABLE `crossfade_lookups` (
  `index_name` varbinary(64) NOT NULL,
  `value` varbinary(255) NOT NULL,
  `user_id` varbinary(512) NOT NULL,
  `time` datetime(6) NOT NULL,
  `id` varbinary(512) NOT NULL,
  `version` bigint NOT NULL,
  `marker` tinyint(1) NOT NULL,
  `digest` bigint unsigned NOT NULL,
  PRIMARY KEY (`index_name`,`value`,`time`,`id`,`user_id`,`version`,`marker`,`digest`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
INSERT INTO crossfade_lookups VALUES
('campaign_id', '17', 'ann', '1969-12-31 23:59:59.000000', 'aa5cbe591b9302d13190227bf57b3261', '1', '0', '8177699093105186315'),
('campaign_id', '17', 'ann', '2026-01-02 10:00:00.000001', 'e-1', '1', '0', '1329219418416110736'),
('campaign_id', '17', 'cy', '2026-01-04 10:00:00.000000', 'corrected', '1', '0', '8177699093105186315'),
('campaign_id', '17', 'cy', '2026-01-04 10:00:00.000000', 'corrected', '1', '1', '8177699093105186315'),
('campaign_id', '17', 'cy', '2026-01-04 12:00:00.000000', 'retracted', '1', '0', '8177699093105186315'),
('campaign_id', '17', 'cy', '2026-01-04 12:00:00.000000', 'retracted', '1', '1', '8177699093105186315'),
('campaign_id', '17', 'ann', '2026-01-05 10:00:00.000000', 'e-2', '1', '0', '5302845677016155924'),
('campaign_id', '17', 'dee', '2026-03-01 00:00:00.000000', 'owed', '1', '0', '8177699093105186315'),
('campaign_id', '18', 0x62c3b662, '2026-01-03 10:00:00.000000', 'large', '1', '0', '12994151445864107202'),
('campaign_id', '18', 'cy', '2026-01-04 11:00:00.000000', 'corrected', '2', '0', '15873122522529088673'),
('campaign_id', '18', 'eve', '2026-01-06 10:00:00.000000', 'early', '2', '0', '15873122522529088673'),
('click_id', 'c-1', 'ann', '2026-01-02 10:00:00.000001', 'e-1', '1', '0', '1329219418416110736'),
('click_id', '«f×191»288ba0fa003c6710dd0b3ff50b0d7fc2be0571eb85bf373229a5674f0ba46886', 0x62c3b662, '2026-01-03 11:00:00.000000', 'long-value', '1', '0', '524031844657547174');
CREATE ALGORITHM=UNDEFINED SQL SECURITY INVOKER VIEW `crossfade_latest` AS select (convert(`e`.`user_id` using utf8mb4) collate utf8mb4_bin) AS `user_id`,`e`.`time` AS `time`,(convert(`e`.`id` using utf8mb4) collate utf8mb4_bin) AS `id`,`e`.`type` AS `type`,`e`.`version` AS `version`,`e`.`attributes` AS `attributes`,`e`.`user_id` AS `user_key` from `crossfade_events` `e` where ((`e`.`marker` = 0) and (`e`.`retracted` = 0) and exists(select 1 from `crossfade_events` `later` where ((`later`.`user_id` = `e`.`user_id`) and (`later`.`time` = `e`.`time`) and (`later`.`id` = `e`.`id`) and ((`later`.`version`,`later`.`marker`,`later`.`digest`) > (`e`.`version`,`e`.`marker`,`e`.`digest`)))) is false);
