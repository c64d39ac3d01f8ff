CREATE KEYSPACE THE_KEYSPACE WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': '1'}  AND durable_writes = true;
CREATE TABLE THE_KEYSPACE.buckets (
    partition blob,
    start bigint,
    retention bigint,
    PRIMARY KEY (partition, start, retention)
) WITH CLUSTERING ORDER BY (start DESC, retention DESC)
    AND comment = 'crossfade format 1';
CREATE TABLE THE_KEYSPACE.cells (
    family blob,
    key blob,
    field blob,
    value blob,
    PRIMARY KEY ((family, key), field)
) WITH CLUSTERING ORDER BY (field ASC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('site'), textAsBlob(''), textAsBlob('stamp'), textAsBlob('{"format":1,"value":{"site":"MM3UGV7ATIBVXEJFDBE3CUQORH","part":"Cassandra keyspace THE_KEYSPACE "}}'));
CREATE TABLE THE_KEYSPACE.events (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('flo'), 0x800647c95af0e8006533316335396465363964396732326432343662393a3632643735353a64333200000101002ac44589647eb5c89401a56576656e74c2af7b227a6970223a223031323334227d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('flo'), 0x800647c95af0e800336635333a323a3767663963313437626537646237673739643666633435373800000101002ac44589647eb5c89401a56576656e74c2af7b227a6970223a223031323334227d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('old'), 0x80059b25419608006662747530646d6a646c74306c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c6c2626343865333931373a333231663438636632373a6565356333396264356232356636636665363636323963633335673a38313866356339353632383532323a31660000010100104b61b21d268314, 0x9401a56576656e74c2da02697b226e223a382c2273686f70223a226b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b227d);
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('old'), 0x80059b1123bea8006662747530646d6a646c74306226334736263336303800000101008861dfec25b96b269401a56576656e74c2d9217b22636f7374223a302e33302c226e223a372c2273686f70223a22612f3525227d, textAsBlob(''));
CREATE TABLE THE_KEYSPACE.lookups (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
