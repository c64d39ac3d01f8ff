CREATE KEYSPACE THE_KEYSPACE WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': '1'}  AND durable_writes = true;
CREATE TABLE THE_KEYSPACE.buckets (
    partition blob,
    start bigint,
    retention bigint,
    PRIMARY KEY (partition, start, retention)
) WITH CLUSTERING ORDER BY (start DESC, retention DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023138, 1767657600000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023138, 1767484800000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023138, 1767398400000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1767571200000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1767484800000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1767312000000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, -86400000000, 0);
CREATE TABLE THE_KEYSPACE.cells (
    family blob,
    key blob,
    field blob,
    value blob,
    PRIMARY KEY ((family, key), field)
) WITH CLUSTERING ORDER BY (field ASC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('site'), textAsBlob(''), textAsBlob('stamp'), textAsBlob('{"format":1,"value":{"site":"F6SXVKOJD3NQDUQOQRTNQFUN7G","part":"Cassandra keyspace THE_KEYSPACE "}}'));
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('site'), textAsBlob(''), textAsBlob('witness'), textAsBlob('{"format":2,"value":{"site":"F6SXVKOJD3NQDUQOQRTNQFUN7G","revision":8,"flags":4,"epoch":1,"erasures":4,"rung":1,"percent":0,"since":"2027-01-05T09:29:53.426342476Z","mysql":{"backfilled":"2027-01-05T09:29:53.343163547Z","verified":"2027-01-05T09:29:53.343163547Z"},"cassandra":{},"layout":{"parts":[{"kind":"MySQL server","name":"east","stage":"ready"},{"kind":"MySQL server","name":"west","stage":"ready"},{"kind":"Cassandra keyspace","name":"THE_KEYSPACE","stage":"ready"},{"kind":"old table","name":"east/clicks","definition":"\"clicks\" user_id=\"visitor\" time=\"at\" type_value=\"event\" timezone=\"UTC\"","stage":"ready"},{"kind":"index","name":"click_id","definition":"field click_id","stage":"ready"},{"kind":"index","name":"campaign_id","definition":"field campaign_id, bucket 1d","stage":"ready"}]}}}'));
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('erasure-list-copies'), textAsBlob(''), textAsBlob('0000000000'), 0x010400000000000000003d4bd9614dd7f4ff45252b21698ad0f2fce74fa0644932e9f940735b54fdfaea1d6a250a);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('erasure-list-copies'), textAsBlob(''), textAsBlob('0000000001'), 0x01000006644f3fadd8ce8b012f01efb268a58f7b618d3f3afce0ed2d781df6d1a756);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('erasure-list-copies'), textAsBlob(''), textAsBlob('0000000002'), 0x01010006644f3fc2487561e828a5072a4731b87019485454);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('erasure-list-copies'), textAsBlob(''), textAsBlob('0000000003'), 0x01000006644f3fceae1259ba4ae42a65289bb5cd0b206d9c);
CREATE TABLE THE_KEYSPACE.events (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478eae921000736675736264756665000001020084fa6b282fb278379401a56576656e74c3a27b7d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478eae9210007366757362647566650000010101717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478eae9210007366757362647566650000010100717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478dd7fe6c006470737366647566650000010200dc48a8d5b79944a19401a56576656e74c2b27b2263616d706169676e5f6964223a31387d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478d016ac8006470737366647566650000010101717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('cy'), 0x8006478d016ac8006470737366647566650000010100717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('eve'), 0x800647b53d1988006662736d7a0000010200dc48a8d5b79944a19401a56576656e74c2b27b2263616d706169676e5f6964223a31387d, textAsBlob(''));
CREATE TABLE THE_KEYSPACE.lookups (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231387ff9b87b60599fff, 0x8006478dd7fe6c0064707373666475666500647a00010200dc48a8d5b79944a19401a56576656e74c2b27b2263616d706169676e5f6964223a31387d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231387ff9b85324aadfff, 0x800647b53d1988006662736d7a0066776600010200dc48a8d5b79944a19401a56576656e74c2b27b2263616d706169676e5f6964223a31387d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ff9b87b60599fff, 0x8006478eae92100073667573626475666500647a00010101717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ff9b87b60599fff, 0x8006478eae92100073667573626475666500647a00010100717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ff9b87b60599fff, 0x8006478d016ac80064707373666475666500647a00010101717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ff9b87b60599fff, 0x8006478d016ac80064707373666475666500647a00010100717d05ff7491960b9401a56576656e74c2b27b2263616d706169676e5f6964223a31377d, textAsBlob(''));
