package persistence

// Version 2 makes the store the only place where work waits.
//
// A process of version 1 checks the version only as it starts. Renaming inbox.id and dropping
// parked.claims makes all its loads, claims and commits fail, so that it handles and acknowledges
// nothing more, and the new revisions void what it has taken from the store. It can still send.
const version2 = `@primaryVersion;

ALTER TABLE {inbox} RENAME COLUMN id TO hash;
ALTER TABLE {inbox} ADD COLUMN names @blob;

DROP TABLE {strikes};

CREATE TABLE {processes} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	seen bigint NOT NULL,
	steady bigint NOT NULL
) @narrow @updated;
CREATE INDEX {.processes_endpoint} ON {processes} (endpoint);

CREATE TABLE {markers} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	sent bigint NOT NULL
) @narrow @queue;
CREATE INDEX {.markers_sent} ON {markers} (endpoint, sent);

DROP INDEX {parked_due};
ALTER TABLE {parked} DROP COLUMN claims;
ALTER TABLE {parked} RENAME COLUMN unadmitted TO stage;
ALTER TABLE {parked} ADD COLUMN position bigint NOT NULL DEFAULT 0;
ALTER TABLE {parked} ADD COLUMN behind @blob;
ALTER TABLE {parked} ADD COLUMN stride bigint NOT NULL DEFAULT 0;
ALTER TABLE {parked} ADD COLUMN gate @name NOT NULL DEFAULT '';
ALTER TABLE {parked} ADD COLUMN owner @blob;
ALTER TABLE {parked} ADD COLUMN deaths bigint NOT NULL DEFAULT 0;
ALTER TABLE {parked} ADD COLUMN excuses bigint NOT NULL DEFAULT 0;
UPDATE {parked} SET revision = revision + 1, position = arrival,
	due = CASE state WHEN 'released' THEN 1 ELSE due END,
	state = CASE state WHEN 'released' THEN 'waiting' ELSE state END
	WHERE state IN ('held', 'released', 'retrying');
@positions;

CREATE TABLE {lines} (
	line @blob NOT NULL,
	position bigint NOT NULL,
	message @blob NOT NULL,
	PRIMARY KEY (line, position, message)
) @narrow @queue;
INSERT INTO {lines} (line, position, message) SELECT coalesce(key_id, instance), position, id FROM {parked}
	WHERE state IN ('waiting', 'retrying') AND coalesce(key_id, instance) IS NOT NULL;
CREATE INDEX {.lines_message} ON {lines} (message);

UPDATE {outbox} SET due = 2 WHERE refusals > 0 AND due = 1;
DELETE FROM {outbox} WHERE id IN (SELECT id FROM {parked} WHERE state = 'held');
INSERT INTO {parked} (id, endpoint, revision, state, sender, arrival, attempts, stage, only_saga, unsupported, due, parked,
	held_until, expires, message_id, type, saga, key_name, key_value, cause, reason, failures, headers, body)
	SELECT id, endpoint, 1, 'scheduled', '', created, 0, 0, '', 0, 0, created, 0, 0, '', '', '', '', '', '', '', '', headers, body
	FROM {outbox} WHERE queue = endpoint AND @hasTimeoutHeader ON CONFLICT DO NOTHING;
DELETE FROM {outbox} WHERE queue = endpoint AND @hasTimeoutHeader;

DROP INDEX {parked_key};
CREATE INDEX {.parked_key} ON {parked} (key_id, state, position) WHERE key_id IS NOT NULL;
CREATE INDEX {.parked_due} ON {parked} (endpoint, gate, due, arrival) WHERE due > 0;
CREATE INDEX {.parked_hold} ON {parked} (endpoint, held_until) WHERE held_until > 0;
CREATE INDEX {.parked_behind} ON {parked} (behind) WHERE behind IS NOT NULL;
CREATE INDEX {.parked_owner} ON {parked} (endpoint, owner) WHERE owner IS NOT NULL;
UPDATE {parked} SET held_until = 0 WHERE held_until > 0 AND state <> 'held';

ALTER TABLE {instances} ADD COLUMN due bigint NOT NULL DEFAULT 0;
UPDATE {instances} SET due = 1 WHERE @listsTimeout;
CREATE INDEX {.instances_due} ON {instances} (endpoint, due) WHERE due > 0;
`
