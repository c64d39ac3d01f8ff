CREATE KEYSPACE THE_KEYSPACE WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': '1'}  AND durable_writes = true;
CREATE TABLE THE_KEYSPACE.buckets (
    partition blob,
    start bigint,
    retention bigint,
    PRIMARY KEY (partition, start, retention)
) WITH CLUSTERING ORDER BY (start DESC, retention DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023138, 1578009600000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1577923200000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1577836800000000, 0);
INSERT INTO THE_KEYSPACE.buckets (partition, start, retention) VALUES (0x0b63616d706169676e5f696480c0ddeec1023137, 1546300800000000, 0);
CREATE TABLE THE_KEYSPACE.cells (
    family blob,
    key blob,
    field blob,
    value blob,
    PRIMARY KEY ((family, key), field)
) WITH CLUSTERING ORDER BY (field ASC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('removed'), textAsBlob('events -5396685590450884643'), 0x80059b30fda900006662747530707365667374303400000101005524be984ec0ba6a, 0x01);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('removed'), textAsBlob('events -5396685590450884643'), 0x80059b30fda9000066627475307073656673743034000001010062042b8288fcbe1d, 0x01);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('removed'), textAsBlob('events -5396685590450884643'), 0x80059b30fda900006662747530707365667374303400000101006d89352e0444fe2e, 0x01);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('kept'), textAsBlob('2020-01-02T00 e'), textAsBlob('0b41beba40346ebea5eb42dad31574710a3ccd11f1a5af5c60c9abb720b749b9837d9ced'), textAsBlob('{"format":1,"value":{"key":"gAWbHN/RoABmYnR1MHBzZWZzdDAzAGJvbwABAQAg7Iyw4CixKA==","type":"ZXZlbnQ=","attributes":"eyJjYW1wYWlnbl9pZCI6MTcsImlkIjoyLCJ2aWV3cyI6MH0=","hidden":"2027-01-05T05:07:42Z"}}'));
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('site'), textAsBlob(''), textAsBlob('stamp'), textAsBlob('{"format":1,"value":{"site":"Z447OT3ZADG6JXRZ3YAQ4UIW2B","part":"Cassandra keyspace THE_KEYSPACE "}}'));
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('removed'), textAsBlob('lookups -263093579368688388'), 0x80059b30fda90000666274753070736566737430340063706300010100ae6881cdfa2912cc, 0x01);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('kept-lists'), textAsBlob('rows'), textAsBlob('2020-01-02T00 e'), 0x01);
INSERT INTO THE_KEYSPACE.cells (family, key, field, value) VALUES (textAsBlob('kept-lists'), textAsBlob('ages'), textAsBlob('ages'), textAsBlob('{"format":1,"value":{"east/orders":221202462000000000}}'));
CREATE TABLE THE_KEYSPACE.events (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('bob'), 0x80059b30fda90000666274753070736566737430340000010100400db7aa21ad92689401a56576656e74c2d9267b2263616d706169676e5f6964223a31382c226964223a332c227669657773223a323530307d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('ann'), 0x80059b08c1fa4000666274753070736566737430320000010100cc595939510660459401a56576656e74c2d9237b2263616d706169676e5f6964223a31372c226964223a312c227669657773223a307d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.events (partition, key, body) VALUES (textAsBlob('ann'), 0x80057e5a35e660006662747530707365667374603331323a30320000010100cc595939510660459401a56576656e74c2d9237b2263616d706169676e5f6964223a31372c226964223a312c227669657773223a307d, textAsBlob(''));
CREATE TABLE THE_KEYSPACE.lookups (
    partition blob,
    key blob,
    body blob,
    large blob,
    PRIMARY KEY (partition, key)
) WITH CLUSTERING ORDER BY (key DESC)
    AND comment = 'crossfade format 1';
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ffa64f73e05bfff, 0x80059b08c1fa40006662747530707365667374303200626f6f00010100cc595939510660459401a56576656e74c2d9237b2263616d706169676e5f6964223a31372c226964223a312c227669657773223a307d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231387ffa64cf0256ffff, 0x80059b30fda90000666274753070736566737430340063706300010100400db7aa21ad92689401a56576656e74c2d9267b2263616d706169676e5f6964223a31382c226964223a332c227669657773223a323530307d, textAsBlob(''));
INSERT INTO THE_KEYSPACE.lookups (partition, key, body) VALUES (0x0b63616d706169676e5f696480c0ddeec10231377ffa81a5ca199fff, 0x80057e5a35e660006662747530707365667374603331323a303200626f6f00010100cc595939510660459401a56576656e74c2d9237b2263616d706169676e5f6964223a31372c226964223a312c227669657773223a307d, textAsBlob(''));
