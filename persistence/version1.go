package persistence

const version1 = `CREATE TABLE {schema} (version bigint NOT NULL, oldest bigint NOT NULL);
INSERT INTO {schema} (version, oldest) VALUES (0, 0);

CREATE TABLE {endpoints} (
	name @name PRIMARY KEY,
	description text NOT NULL,
	started bigint NOT NULL
);

CREATE TABLE {instances} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	saga @name NOT NULL,
	revision bigint NOT NULL,
	version bigint NOT NULL,
	status @name NOT NULL,
	created bigint NOT NULL,
	updated bigint NOT NULL,
	meta @blob,
	data text NOT NULL
) @updated;
CREATE INDEX {.instances_saga} ON {instances} (endpoint, saga, status, created, id);

CREATE TABLE {keys} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	saga @name NOT NULL,
	name @name NOT NULL,
	value text NOT NULL,
	revision bigint NOT NULL,
	state @name NOT NULL,
	instance @blob,
	ended bigint NOT NULL,
	outcome text NOT NULL,
	message_id text NOT NULL,
	expires bigint NOT NULL
) @narrow @updated;
CREATE INDEX {.keys_expires} ON {keys} (expires) WHERE expires > 0;

CREATE TABLE {inbox} (
	id @blob PRIMARY KEY,
	expires bigint NOT NULL
) @narrow;
CREATE INDEX {.inbox_expires} ON {inbox} (expires);

CREATE TABLE {outbox} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	due bigint NOT NULL,
	created bigint NOT NULL,
	scheduled bigint NOT NULL,
	queue @name NOT NULL,
	topic @name NOT NULL,
	refusals bigint NOT NULL,
	refusal text NOT NULL,
	refused_sender @blob,
	headers @blob,
	body @blob
) @queue;
CREATE INDEX {.outbox_due} ON {outbox} (endpoint, due, id);
CREATE INDEX {.outbox_refused} ON {outbox} (created, id, endpoint) WHERE refusals > 0;
CREATE INDEX {.outbox_sender} ON {outbox} (refused_sender) WHERE refused_sender IS NOT NULL;

CREATE TABLE {parked} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	revision bigint NOT NULL,
	state @name NOT NULL,
	sender text NOT NULL,
	arrival bigint NOT NULL,
	attempts bigint NOT NULL,
	inbox @blob,
	unadmitted bigint NOT NULL,
	only_saga @name NOT NULL,
	unsupported bigint NOT NULL,
	due bigint NOT NULL,
	claims bigint NOT NULL,
	parked bigint NOT NULL,
	held_until bigint NOT NULL,
	expires bigint NOT NULL,
	message_id @name NOT NULL,
	type @name NOT NULL,
	saga @name NOT NULL,
	key_id @blob,
	key_name @name NOT NULL,
	key_value text NOT NULL,
	instance @blob,
	cause @name NOT NULL,
	reason text NOT NULL,
	failures text NOT NULL,
	headers @blob,
	body @blob
) @queue;
CREATE INDEX {.parked_due} ON {parked} (endpoint, due, id) WHERE due > 0;
CREATE INDEX {.parked_key} ON {parked} (key_id, state, arrival) WHERE key_id IS NOT NULL;
CREATE INDEX {.parked_inbox} ON {parked} (inbox) WHERE inbox IS NOT NULL;
CREATE INDEX {.parked_expires} ON {parked} (expires) WHERE expires > 0;
CREATE INDEX {.parked_cause} ON {parked} (state, endpoint, saga, type, cause, parked, id);
CREATE INDEX {.parked_instance} ON {parked} (instance) WHERE instance IS NOT NULL;
CREATE INDEX {.parked_keyless} ON {parked} (state, parked) WHERE state = 'dead' AND key_id IS NULL;
CREATE INDEX {.parked_message} ON {parked} (message_id);

CREATE TABLE {strikes} (
	id @blob PRIMARY KEY,
	strikes bigint NOT NULL,
	expires bigint NOT NULL
) @narrow;
CREATE INDEX {.strikes_expires} ON {strikes} (expires);

CREATE TABLE {history} (
	id @blob PRIMARY KEY,
	instance @blob NOT NULL,
	endpoint @name NOT NULL,
	saga @name NOT NULL,
	revision bigint NOT NULL,
	at bigint NOT NULL,
	expires bigint NOT NULL,
	message_id text NOT NULL,
	type text NOT NULL,
	version bigint NOT NULL,
	status text NOT NULL,
	ending text NOT NULL,
	body @blob,
	sent text NOT NULL,
	data text NOT NULL
);
CREATE INDEX {.history_instance} ON {history} (instance, revision, id);
CREATE INDEX {.history_expires} ON {history} (expires);

CREATE TABLE {activity} (
	id @blob PRIMARY KEY,
	endpoint @name NOT NULL,
	minute bigint NOT NULL,
	expires bigint NOT NULL,
	handled bigint NOT NULL,
	retried bigint NOT NULL,
	dead bigint NOT NULL
) @narrow;
CREATE INDEX {.activity_expires} ON {activity} (expires);

CREATE TABLE {audit} (
	id @blob PRIMARY KEY,
	part_of @blob,
	at bigint NOT NULL,
	actor text NOT NULL,
	note text NOT NULL,
	kind text NOT NULL,
	count bigint NOT NULL,
	endpoint text NOT NULL,
	subject @blob,
	key_id @blob,
	instance @blob,
	summary text NOT NULL,
	headers @blob,
	body @blob
);
CREATE INDEX {.audit_whole} ON {audit} (at, id) WHERE part_of IS NULL;
CREATE INDEX {.audit_part} ON {audit} (part_of, at, id) WHERE part_of IS NOT NULL;
CREATE INDEX {.audit_subject} ON {audit} (subject) WHERE subject IS NOT NULL;
CREATE INDEX {.audit_key} ON {audit} (key_id) WHERE key_id IS NOT NULL;
CREATE INDEX {.audit_instance} ON {audit} (instance) WHERE instance IS NOT NULL;

CREATE TABLE {queues} (
	id @blob PRIMARY KEY,
	name @name NOT NULL
) @narrow;

CREATE TABLE {subscriptions} (
	topic_id @blob NOT NULL,
	queue @name NOT NULL,
	topic @name NOT NULL,
	PRIMARY KEY (topic_id, queue)
) @narrow;

CREATE TABLE {queued} (
	id @blob PRIMARY KEY,
	queue @name NOT NULL,
	sent bigint NOT NULL,
	due bigint NOT NULL,
	consumer @blob,
	expires bigint NOT NULL,
	size bigint NOT NULL,
	headers @blob,
	body @blob
) @queue;
CREATE INDEX {.queued_due} ON {queued} (queue, due, sent, id);
CREATE INDEX {.queued_expires} ON {queued} (expires) WHERE expires > 0;
`
