package persistence

import "github.com/sagabus/sagabus/internal/sqldb"

// Version 2 makes the store the only place where work waits.
//
// A process of version 1 checks the version only as it starts, so the tables themselves must refuse its
// commits. Renaming inbox.id and dropping parked.claims stops all that it receives or claims, the new
// revisions void what it has claimed before, and the check on parked stops it ending a hold. It can
// still send.
//
// Timeouts move from the outbox to scheduled rows. One that is in the queue already is handled when it
// arrives. Messages deferred to the endpoint's own queue stay in the outbox: Middleware.Admit must see
// the broker account that sends them, and only the transport knows that.
const version2 = `@lockTables@primaryVersion;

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
DROP INDEX {parked_key};
UPDATE {parked} SET held_until = 0 WHERE held_until > 0 AND state <> 'held';
UPDATE {parked} SET due = 1 WHERE claims > 0 AND due > 0;
ALTER TABLE {parked} DROP COLUMN claims;
ALTER TABLE {parked} RENAME COLUMN unadmitted TO stage;
ALTER TABLE {parked} ADD COLUMN position bigint NOT NULL DEFAULT 0 CHECK (state <> 'dead' OR held_until = 0);
ALTER TABLE {parked} ADD COLUMN behind @blob;
ALTER TABLE {parked} ADD COLUMN stride bigint NOT NULL DEFAULT 0;
ALTER TABLE {parked} ADD COLUMN gate @name NOT NULL DEFAULT '';
ALTER TABLE {parked} ADD COLUMN owner @blob;
ALTER TABLE {parked} ADD COLUMN deaths bigint NOT NULL DEFAULT 0;
ALTER TABLE {parked} ADD COLUMN excuses bigint NOT NULL DEFAULT 0;
UPDATE {parked} SET revision = revision + 1, position = arrival,
	due = CASE state WHEN 'released' THEN 1 ELSE due END,
	cause = CASE state WHEN 'released' THEN 'waiting its turn' ELSE cause END,
	reason = CASE state WHEN 'released' THEN '' ELSE reason END,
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

ALTER TABLE {instances} ADD COLUMN due bigint NOT NULL DEFAULT 0;
UPDATE {instances} SET due = timeouts.earliest
	FROM (SELECT @timeoutOf AS instance, min(scheduled) AS earliest FROM {outbox} WHERE queue = endpoint GROUP BY 1) timeouts
	WHERE id = timeouts.instance;
CREATE INDEX {.instances_due} ON {instances} (endpoint, due) WHERE due > 0;

INSERT INTO {parked} (id, endpoint, revision, state, sender, arrival, attempts, stage, only_saga, unsupported, due, parked,
	held_until, expires, message_id, type, saga, instance, key_name, key_value, cause, reason, failures, headers, body)
	SELECT o.id, o.endpoint, 1, 'scheduled', '', o.created, 0, 0, '', 0, 0, o.created,
	0, 0, @token, '', i.saga, i.id, '', '', '', '', '', headers, body
	FROM {outbox} o JOIN {instances} i ON i.id = @timeoutOf WHERE o.queue = o.endpoint AND @listsToken;
DELETE FROM {outbox} WHERE id IN (SELECT id FROM {parked} WHERE state IN ('held', 'scheduled'));
UPDATE {outbox} SET due = 2 WHERE refusals > 0 AND due = 1;

CREATE INDEX {.parked_key} ON {parked} (key_id, state, position) WHERE key_id IS NOT NULL;
CREATE INDEX {.parked_due} ON {parked} (endpoint, gate, due, arrival) WHERE due > 0;
CREATE INDEX {.parked_hold} ON {parked} (endpoint, held_until) WHERE held_until > 0;
CREATE INDEX {.parked_behind} ON {parked} (behind) WHERE behind IS NOT NULL;
CREATE INDEX {.parked_owner} ON {parked} (endpoint, owner) WHERE owner IS NOT NULL;
`

// version2Phrases are the parts of version2 that the databases spell differently, as pairs for a replacer.
func version2Phrases(d sqldb.Dialect) []string {
	return []string{
		// All at the start, in the order of a commit, so that a deadlock is rare and wastes no work.
		"@lockTables", d.Pick("LOCK TABLE {instances}, {parked}, {inbox}, {strikes};\n", ""),
		"@primaryVersion", d.Pick("ALTER TABLE {schema} ADD PRIMARY KEY (version)", "CREATE UNIQUE INDEX {.schema_version} ON {schema} (version)"),
		"@positions", d.Pick(
			"CREATE SEQUENCE {positions} INCREMENT BY 1048576;\nSELECT setval('{positions}', (SELECT coalesce(max(position), 1) FROM {parked}))",
			"CREATE TABLE {positions} (last bigint NOT NULL);\nINSERT INTO {positions} SELECT coalesce(max(position), 1) FROM {parked}"),
		// The instance that the header sagabus-timeout-of names, or NULL. In the column, each name and value
		// stands behind its length: 18 for this name, and 36, which is $, for the id.
		"@timeoutOf", d.Pick(
			`decode(substring(replace(encode(substring(headers FROM nullif(position('\022sagabus-timeout-of$'::bytea IN headers), 0) + 20 FOR 36), `+
				`'escape'), '-', '') FROM '^[0-9a-f]{32}$'), 'hex')`,
			"unhex(CAST(substr(headers, nullif(instr(headers, CAST(char(18) || 'sagabus-timeout-of$' AS blob)), 0) + 20, 36) AS text), '-')"),
		// A timeout's token is the id of its row in the outbox. As a UUID, it is its message id.
		"@listsToken", d.Pick("position(o.id IN i.meta) > 0", "instr(i.meta, o.id) > 0"),
		"@token", d.Pick("encode(o.id, 'hex')::uuid::text",
			"lower(printf('%.8s-%.4s-%.4s-%.4s-%s', hex(o.id), substr(hex(o.id), 9), substr(hex(o.id), 13), substr(hex(o.id), 17), substr(hex(o.id), 21)))"),
	}
}
