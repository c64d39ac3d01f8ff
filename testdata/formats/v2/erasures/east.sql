CREATE TABLE `clicks` (
  `id` int NOT NULL,
  `visitor` varchar(20) DEFAULT NULL,
  `at` datetime DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `visitor` (`visitor`,`at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb3;
INSERT INTO clicks VALUES
('1', 'ann', '2020-01-01 00:00:00'),
('2', 'old', '2020-01-02 00:00:00');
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
('bookmarks', '', 'unsettled', 0x010006644f3ec65d95, NULL),
('control', '', 'state', '{"format":2,"value":{"state":{"site":"F6SXVKOJD3NQDUQOQRTNQFUN7G","revision":8,"flags":4,"epoch":1,"erasures":4,"rung":1,"percent":0,"since":"2027-01-05T09:29:53.426342476Z","mysql":{"backfilled":"2027-01-05T09:29:53.343163547Z","verified":"2027-01-05T09:29:53.343163547Z"},"cassandra":{},"layout":{"parts":[{"kind":"MySQL server","name":"east","stage":"ready"},{"kind":"MySQL server","name":"west","stage":"ready"},{"kind":"Cassandra keyspace","name":"THE_KEYSPACE","stage":"ready"},{"kind":"old table","name":"east/clicks","definition":"\\"clicks\\" user_id=\\"visitor\\" time=\\"at\\" type_value=\\"event\\" timezone=\\"UTC\\"","stage":"ready"},{"kind":"index","name":"click_id","definition":"field click_id","stage":"ready"},{"kind":"index","name":"campaign_id","definition":"field campaign_id, bucket 1d","stage":"ready"}]}},"last":{"revision":8,"time":"2027-01-05T09:29:55.975460362Z","actor":"operator@host","action":"erasure fe5d1ad0f27182fd3250 by operator@host","phase":"dual-write"}}}', NULL),
('corrected', '1799107200', 0x0006644f3faae406504f583643365451564f433350, 0x0100da2718b0119d4fc45351c4e574e4ac686766f545d70f97fcff32e4361634a5b4409809a6dff0cd1dba645de4344c2c8a, '2027-02-06 09:29:53.623105'),
('corrected-ids', '4', 0x409809a6dff0cd1dba645de4344c2c8a, 0x01, '2027-02-06 09:29:53.624519'),
('corrected-ids', '6', 0x6766f545d70f97fcff32e4361634a5b4, 0x01, '2027-02-06 09:29:53.624027'),
('corrected-ids', 'd', 0xda2718b0119d4fc45351c4e574e4ac68, 0x01, '2027-02-06 09:29:53.625583'),
('erasure-list', '', '0000000000', 0x010400000000000000003d4bd9614dd7f4ff45252b21698ad0f2fce74fa0644932e9f940735b54fdfaea1d6a250a, NULL),
('erasure-list', '', '0000000001', 0x01000006644f3fadd8ce8b012f01efb268a58f7b618d3f3afce0ed2d781df6d1a756, NULL),
('erasure-list', '', '0000000002', 0x01010006644f3fc2487561e828a5072a4731b87019485454, NULL),
('erasure-list', '', '0000000003', 0x01000006644f3fceae1259ba4ae42a65289bb5cd0b206d9c, NULL),
('erasure-receipts', '', 'fe5d1ad0f59dd0cf4fc8', '{"format":1,"value":{"id":"fe5d1ad0f59dd0cf4fc8","stage":"removed","actor":"operator@host","suppress":true,"users":1,"users_not_found":0,"requested":"2027-01-05T09:29:55.042Z","hidden":"2027-01-05T09:29:55.49Z","removed":"2027-01-05T09:29:55.627Z","places":[{"place":"rollups of old tables","found":0,"removed":0,"owed":false},{"place":"mysql","found":2,"removed":2,"owed":false},{"place":"cassandra","found":2,"removed":2,"owed":false},{"place":"kept rows","found":0,"removed":0,"owed":false},{"place":"mismatches","found":0,"removed":0,"owed":false},{"place":"quarantined rows","found":0,"removed":0,"owed":false},{"place":"suspects of verifications","found":0,"removed":0,"owed":false},{"place":"positions of jobs","found":0,"removed":0,"owed":false},{"place":"keys of owed events","found":0,"removed":0,"owed":false},{"place":"notes of corrections","found":0,"removed":0,"owed":false},{"place":"rollup keys","found":0,"removed":0,"owed":false},{"place":"copies left in MySQL","found":0,"removed":0,"owed":false}],"swept":0,"cannot_remove":["MySQL''s binary logs, until they expire, and its free pages, until they are used again.","Cassandra''s files, until compaction. The markers of the deletion hold the ids and indexed values, until a compaction after gc_grace_seconds.","Exports and backups. A restored backup of the events stays hidden, and `verifier run --repair` removes the rows again."]}}', NULL),
('erasure-receipts', '', 'fe5d1ad0fad3fc16546a', '{"format":1,"value":{"id":"fe5d1ad0fad3fc16546a","stage":"done","actor":"operator@host","reason":"the fixture","suppress":false,"users":1,"users_not_found":0,"requested":"2027-01-05T09:29:53.708Z","hidden":"2027-01-05T09:29:54.13Z","removed":"2027-01-05T09:29:54.218Z","done":"2027-01-05T09:29:54.864Z","places":[{"place":"rollups of old tables","found":0,"removed":0,"owed":false},{"place":"mysql","found":4,"removed":4,"owed":false},{"place":"cassandra","found":4,"removed":4,"owed":false},{"place":"kept rows","found":0,"removed":0,"owed":false},{"place":"mismatches","found":0,"removed":0,"owed":false},{"place":"quarantined rows","found":0,"removed":0,"owed":false},{"place":"suspects of verifications","found":0,"removed":0,"owed":false},{"place":"positions of jobs","found":0,"removed":0,"owed":false},{"place":"keys of owed events","found":0,"removed":0,"owed":false},{"place":"notes of corrections","found":0,"removed":0,"owed":false},{"place":"rollup keys","found":0,"removed":0,"owed":false},{"place":"copies left in MySQL","found":0,"removed":0,"owed":false}],"old_tables":[{"table":"east/clicks","rows":1}],"swept":0,"cannot_remove":["MySQL''s binary logs, until they expire, and its free pages, until they are used again.","Cassandra''s files, until compaction. The markers of the deletion hold the ids and indexed values, until a compaction after gc_grace_seconds.","Exports and backups. A restored backup of the events stays hidden, and `verifier run --repair` removes the rows again.","Rows in old tables are hidden, and stay until their owner deletes them. `tracker erase --dry-run` gives the DELETE statements again."]}}', NULL),
('erasure-sweep', '', 'sweep', '{"format":1,"value":{"rest_until":"2027-01-05T09:29:54.865Z"}}', NULL),
('erasure-users', 'fe5d1ad0f27182fd3250', '00000000', '{"format":1,"value":["cy"]}', NULL),
('erasures-open', '', 'fe5d1ad0f27182fd3250', '{"format":1,"value":{"receipt":{"id":"fe5d1ad0f27182fd3250","stage":"hidden","actor":"operator@host","suppress":false,"users":1,"users_not_found":0,"requested":"2027-01-05T09:29:55.854Z","hidden":"2027-01-05T09:29:56.31Z","places":[{"place":"rollups of old tables","found":0,"removed":0,"owed":true},{"place":"mysql","found":6,"removed":0,"owed":true},{"place":"cassandra","found":6,"removed":0,"owed":true},{"place":"kept rows","found":0,"removed":0,"owed":true},{"place":"mismatches","found":0,"removed":0,"owed":true},{"place":"quarantined rows","found":0,"removed":0,"owed":true},{"place":"suspects of verifications","found":0,"removed":0,"owed":true},{"place":"positions of jobs","found":0,"removed":0,"owed":true},{"place":"keys of owed events","found":0,"removed":0,"owed":true},{"place":"notes of corrections","found":0,"removed":0,"owed":true},{"place":"rollup keys","found":0,"removed":0,"owed":true},{"place":"copies left in MySQL","found":0,"removed":0,"owed":true}],"swept":0,"cannot_remove":["MySQL''s binary logs, until they expire, and its free pages, until they are used again.","Cassandra''s files, until compaction. The markers of the deletion hold the ids and indexed values, until a compaction after gc_grace_seconds.","Exports and backups. A restored backup of the events stays hidden, and `verifier run --repair` removes the rows again."]},"chunks":1,"listed":1}}', NULL),
('erasures-unswept', '', 'fe5d1ad0f59dd0cf4fc8', '{"format":1,"value":"2027-01-05T09:29:55.042Z"}', NULL),
('history', '', '0000000000000001', '{"format":1,"value":{"revision":1,"time":"2027-01-05T09:29:53.343168724Z","actor":"operator@host","action":"created the site","phase":"mysql"}}', NULL),
('history', '', '0000000000000002', '{"format":1,"value":{"revision":2,"time":"2027-01-05T09:29:53.376062115Z","actor":"operator@host","action":"every tracker has MySQL server east; every tracker has MySQL server west","phase":"mysql"}}', NULL),
('history', '', '0000000000000003', '{"format":1,"value":{"revision":3,"time":"2027-01-05T09:29:53.378102188Z","actor":"operator@host","action":"MySQL server east is in use; MySQL server west is in use","phase":"mysql"}}', NULL),
('history', '', '0000000000000004', '{"format":1,"value":{"revision":4,"time":"2027-01-05T09:29:53.427342227Z","actor":"operator@host","action":"moved from mysql to dual-write","phase":"dual-write","evidence":["MySQL complete as of 2027-01-05T09:29:53Z","debt 0","trackers []"]}}', NULL),
('history', '', '0000000000000005', '{"format":1,"value":{"revision":5,"time":"2027-01-05T09:29:53.777147036Z","actor":"operator@host","action":"began the list of erased users","phase":"dual-write"}}', NULL),
('history', '', '0000000000000006', '{"format":1,"value":{"revision":6,"time":"2027-01-05T09:29:53.819762545Z","actor":"operator@host","action":"erasure fe5d1ad0fad3fc16546a by operator@host","phase":"dual-write","reason":"the fixture"}}', NULL),
('history', '', '0000000000000007', '{"format":1,"value":{"revision":7,"time":"2027-01-05T09:29:55.167549448Z","actor":"operator@host","action":"erasure fe5d1ad0f59dd0cf4fc8 by operator@host","phase":"dual-write"}}', NULL),
('site', '', 'stamp', '{"format":1,"value":{"site":"F6SXVKOJD3NQDUQOQRTNQFUN7G","part":"MySQL server east "}}', NULL),
('throttle', '', 'jobs', '{"format":1,"value":{"rate":0,"paused":true}}', NULL);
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
CREATE TABLE `crossfade_lookups` (
  `entry` varbinary(1694) NOT NULL,
  `user_id` varbinary(512) NOT NULL,
  PRIMARY KEY (`entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin ROW_FORMAT=DYNAMIC COMMENT='crossfade format 1';
CREATE ALGORITHM=UNDEFINED SQL SECURITY INVOKER VIEW `crossfade_latest` AS select (convert(`e`.`user_id` using utf8mb4) collate utf8mb4_bin) AS `user_id`,`e`.`time` AS `time`,(convert(`e`.`id` using utf8mb4) collate utf8mb4_bin) AS `id`,`e`.`type` AS `type`,`e`.`version` AS `version`,`e`.`attributes` AS `attributes`,`e`.`user_id` AS `user_key`,`e`.`row_key` AS `row_key` from `crossfade_events` `e` where ((`e`.`marker` = 0) and (`e`.`retracted` = 0) and exists(select 1 from `crossfade_events` `later` FORCE INDEX (`by_time`) where ((`later`.`time` = `e`.`time`) and (`later`.`user_id` = `e`.`user_id`) and (`later`.`id` = `e`.`id`) and (`later`.`row_key` > `e`.`row_key`) and ((`later`.`marker` <> 0) or (`later`.`version` > `e`.`version`) or (cast(`later`.`type` as char charset binary) = cast(`e`.`type` as char charset binary))))) is false);
