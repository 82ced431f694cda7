CREATE TABLE "sagabus_schema" (version bigint NOT NULL, oldest bigint NOT NULL);
INSERT INTO "sagabus_schema" (version, oldest) VALUES (0, 0);

CREATE TABLE "sagabus_endpoints" (
	name text COLLATE "C" PRIMARY KEY,
	description text NOT NULL,
	started bigint NOT NULL
);

CREATE TABLE "sagabus_instances" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	saga text COLLATE "C" NOT NULL,
	revision bigint NOT NULL,
	version bigint NOT NULL,
	status text COLLATE "C" NOT NULL,
	created bigint NOT NULL,
	updated bigint NOT NULL,
	meta bytea,
	data text NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX "sagabus_instances_saga" ON "sagabus_instances" (endpoint, saga, status, created, id);

CREATE TABLE "sagabus_keys" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	saga text COLLATE "C" NOT NULL,
	name text COLLATE "C" NOT NULL,
	value text NOT NULL,
	revision bigint NOT NULL,
	state text COLLATE "C" NOT NULL,
	instance bytea,
	ended bigint NOT NULL,
	outcome text NOT NULL,
	message_id text NOT NULL,
	expires bigint NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX "sagabus_keys_expires" ON "sagabus_keys" (expires) WHERE expires > 0;

CREATE TABLE "sagabus_inbox" (
	id bytea PRIMARY KEY,
	expires bigint NOT NULL
);
CREATE INDEX "sagabus_inbox_expires" ON "sagabus_inbox" (expires);

CREATE TABLE "sagabus_outbox" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	due bigint NOT NULL,
	created bigint NOT NULL,
	scheduled bigint NOT NULL,
	queue text COLLATE "C" NOT NULL,
	topic text COLLATE "C" NOT NULL,
	refusals bigint NOT NULL,
	refusal text NOT NULL,
	refused_sender bytea,
	headers bytea,
	body bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX "sagabus_outbox_due" ON "sagabus_outbox" (endpoint, due, id);
CREATE INDEX "sagabus_outbox_refused" ON "sagabus_outbox" (created, id, endpoint) WHERE refusals > 0;
CREATE INDEX "sagabus_outbox_sender" ON "sagabus_outbox" (refused_sender) WHERE refused_sender IS NOT NULL;

CREATE TABLE "sagabus_parked" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	revision bigint NOT NULL,
	state text COLLATE "C" NOT NULL,
	sender text NOT NULL,
	arrival bigint NOT NULL,
	attempts bigint NOT NULL,
	inbox bytea,
	unadmitted bigint NOT NULL,
	only_saga text COLLATE "C" NOT NULL,
	unsupported bigint NOT NULL,
	due bigint NOT NULL,
	claims bigint NOT NULL,
	parked bigint NOT NULL,
	held_until bigint NOT NULL,
	expires bigint NOT NULL,
	message_id text COLLATE "C" NOT NULL,
	type text COLLATE "C" NOT NULL,
	saga text COLLATE "C" NOT NULL,
	key_id bytea,
	key_name text COLLATE "C" NOT NULL,
	key_value text NOT NULL,
	instance bytea,
	cause text COLLATE "C" NOT NULL,
	reason text NOT NULL,
	failures text NOT NULL,
	headers bytea,
	body bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX "sagabus_parked_due" ON "sagabus_parked" (endpoint, due, id) WHERE due > 0;
CREATE INDEX "sagabus_parked_key" ON "sagabus_parked" (key_id, state, arrival) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_parked_inbox" ON "sagabus_parked" (inbox) WHERE inbox IS NOT NULL;
CREATE INDEX "sagabus_parked_expires" ON "sagabus_parked" (expires) WHERE expires > 0;
CREATE INDEX "sagabus_parked_cause" ON "sagabus_parked" (state, endpoint, saga, type, cause, parked, id);
CREATE INDEX "sagabus_parked_instance" ON "sagabus_parked" (instance) WHERE instance IS NOT NULL;
CREATE INDEX "sagabus_parked_keyless" ON "sagabus_parked" (state, parked) WHERE state = 'dead' AND key_id IS NULL;
CREATE INDEX "sagabus_parked_message" ON "sagabus_parked" (message_id);

CREATE TABLE "sagabus_strikes" (
	id bytea PRIMARY KEY,
	strikes bigint NOT NULL,
	expires bigint NOT NULL
);
CREATE INDEX "sagabus_strikes_expires" ON "sagabus_strikes" (expires);

CREATE TABLE "sagabus_history" (
	id bytea PRIMARY KEY,
	instance bytea NOT NULL,
	endpoint text COLLATE "C" NOT NULL,
	saga text COLLATE "C" NOT NULL,
	revision bigint NOT NULL,
	at bigint NOT NULL,
	expires bigint NOT NULL,
	message_id text NOT NULL,
	type text NOT NULL,
	version bigint NOT NULL,
	status text NOT NULL,
	ending text NOT NULL,
	body bytea,
	sent text NOT NULL,
	data text NOT NULL
);
CREATE INDEX "sagabus_history_instance" ON "sagabus_history" (instance, revision, id);
CREATE INDEX "sagabus_history_expires" ON "sagabus_history" (expires);

CREATE TABLE "sagabus_activity" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	minute bigint NOT NULL,
	expires bigint NOT NULL,
	handled bigint NOT NULL,
	retried bigint NOT NULL,
	dead bigint NOT NULL
);
CREATE INDEX "sagabus_activity_expires" ON "sagabus_activity" (expires);

CREATE TABLE "sagabus_audit" (
	id bytea PRIMARY KEY,
	part_of bytea,
	at bigint NOT NULL,
	actor text NOT NULL,
	note text NOT NULL,
	kind text NOT NULL,
	count bigint NOT NULL,
	endpoint text NOT NULL,
	subject bytea,
	key_id bytea,
	instance bytea,
	summary text NOT NULL,
	headers bytea,
	body bytea
);
CREATE INDEX "sagabus_audit_whole" ON "sagabus_audit" (at, id) WHERE part_of IS NULL;
CREATE INDEX "sagabus_audit_part" ON "sagabus_audit" (part_of, at, id) WHERE part_of IS NOT NULL;
CREATE INDEX "sagabus_audit_subject" ON "sagabus_audit" (subject) WHERE subject IS NOT NULL;
CREATE INDEX "sagabus_audit_key" ON "sagabus_audit" (key_id) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_audit_instance" ON "sagabus_audit" (instance) WHERE instance IS NOT NULL;

CREATE TABLE "sagabus_queues" (
	id bytea PRIMARY KEY,
	name text COLLATE "C" NOT NULL
);

CREATE TABLE "sagabus_subscriptions" (
	topic_id bytea NOT NULL,
	queue text COLLATE "C" NOT NULL,
	topic text COLLATE "C" NOT NULL,
	PRIMARY KEY (topic_id, queue)
);

CREATE TABLE "sagabus_queued" (
	id bytea PRIMARY KEY,
	queue text COLLATE "C" NOT NULL,
	sent bigint NOT NULL,
	due bigint NOT NULL,
	consumer bytea,
	expires bigint NOT NULL,
	size bigint NOT NULL,
	headers bytea,
	body bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX "sagabus_queued_due" ON "sagabus_queued" (queue, due, sent, id);
CREATE INDEX "sagabus_queued_expires" ON "sagabus_queued" (expires) WHERE expires > 0;
LOCK TABLE "sagabus_instances", "sagabus_parked", "sagabus_inbox", "sagabus_strikes";
ALTER TABLE "sagabus_schema" ADD PRIMARY KEY (version);

ALTER TABLE "sagabus_inbox" RENAME COLUMN id TO hash;
ALTER TABLE "sagabus_inbox" ADD COLUMN names bytea;

DROP TABLE "sagabus_strikes";

CREATE TABLE "sagabus_processes" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	seen bigint NOT NULL,
	steady bigint NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX "sagabus_processes_endpoint" ON "sagabus_processes" (endpoint);

CREATE TABLE "sagabus_markers" (
	id bytea PRIMARY KEY,
	endpoint text COLLATE "C" NOT NULL,
	sent bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX "sagabus_markers_sent" ON "sagabus_markers" (endpoint, sent);

DROP INDEX "sagabus_parked_due";
DROP INDEX "sagabus_parked_key";
UPDATE "sagabus_parked" SET held_until = 0 WHERE held_until > 0 AND state <> 'held';
UPDATE "sagabus_parked" SET due = 1 WHERE claims > 0 AND due > 0;
ALTER TABLE "sagabus_parked" DROP COLUMN claims;
ALTER TABLE "sagabus_parked" RENAME COLUMN unadmitted TO stage;
ALTER TABLE "sagabus_parked" ADD COLUMN position bigint NOT NULL DEFAULT 0 CHECK (state <> 'dead' OR held_until = 0);
ALTER TABLE "sagabus_parked" ADD COLUMN behind bytea;
ALTER TABLE "sagabus_parked" ADD COLUMN stride bigint NOT NULL DEFAULT 0;
ALTER TABLE "sagabus_parked" ADD COLUMN gate text COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE "sagabus_parked" ADD COLUMN owner bytea;
ALTER TABLE "sagabus_parked" ADD COLUMN deaths bigint NOT NULL DEFAULT 0;
ALTER TABLE "sagabus_parked" ADD COLUMN excuses bigint NOT NULL DEFAULT 0;
UPDATE "sagabus_parked" SET revision = revision + 1, position = arrival,
	due = CASE state WHEN 'released' THEN 1 ELSE due END,
	cause = CASE state WHEN 'released' THEN 'waiting its turn' ELSE cause END,
	reason = CASE state WHEN 'released' THEN '' ELSE reason END,
	state = CASE state WHEN 'released' THEN 'waiting' ELSE state END
	WHERE state IN ('held', 'released', 'retrying');
CREATE SEQUENCE "sagabus_positions" INCREMENT BY 1048576;
SELECT setval('"sagabus_positions"', (SELECT coalesce(max(position), 1) FROM "sagabus_parked"));

CREATE TABLE "sagabus_lines" (
	line bytea NOT NULL,
	position bigint NOT NULL,
	message bytea NOT NULL,
	PRIMARY KEY (line, position, message)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
INSERT INTO "sagabus_lines" (line, position, message) SELECT coalesce(key_id, instance), position, id FROM "sagabus_parked"
	WHERE state IN ('waiting', 'retrying') AND coalesce(key_id, instance) IS NOT NULL;
CREATE INDEX "sagabus_lines_message" ON "sagabus_lines" (message);

ALTER TABLE "sagabus_instances" ADD COLUMN due bigint NOT NULL DEFAULT 0;
UPDATE "sagabus_instances" SET due = timeouts.earliest
	FROM (SELECT decode(substring(replace(encode(substring(headers FROM nullif(position('\022sagabus-timeout-of$'::bytea IN headers), 0) + 20 FOR 36), 'escape'), '-', '') FROM '^[0-9a-f]{32}$'), 'hex') AS instance, min(scheduled) AS earliest FROM "sagabus_outbox" WHERE queue = endpoint GROUP BY 1) timeouts
	WHERE id = timeouts.instance;
CREATE INDEX "sagabus_instances_due" ON "sagabus_instances" (endpoint, due) WHERE due > 0;

INSERT INTO "sagabus_parked" (id, endpoint, revision, state, sender, arrival, attempts, stage, only_saga, unsupported, due, parked,
	held_until, expires, message_id, type, saga, instance, key_name, key_value, cause, reason, failures, headers, body)
	SELECT o.id, o.endpoint, 1, 'scheduled', '', o.created, 0, 0, '', 0, 0, o.created,
	0, 0, encode(o.id, 'hex')::uuid::text, '', i.saga, i.id, '', '', '', '', '', headers, body
	FROM "sagabus_outbox" o JOIN "sagabus_instances" i ON i.id = decode(substring(replace(encode(substring(headers FROM nullif(position('\022sagabus-timeout-of$'::bytea IN headers), 0) + 20 FOR 36), 'escape'), '-', '') FROM '^[0-9a-f]{32}$'), 'hex') WHERE o.queue = o.endpoint AND position(o.id IN i.meta) > 0;
DELETE FROM "sagabus_outbox" WHERE id IN (SELECT id FROM "sagabus_parked" WHERE state IN ('held', 'scheduled'));
UPDATE "sagabus_outbox" SET due = 2 WHERE refusals > 0 AND due = 1;

CREATE INDEX "sagabus_parked_key" ON "sagabus_parked" (key_id, state, position) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_parked_due" ON "sagabus_parked" (endpoint, gate, due, arrival) WHERE due > 0;
CREATE INDEX "sagabus_parked_hold" ON "sagabus_parked" (endpoint, held_until) WHERE held_until > 0;
CREATE INDEX "sagabus_parked_behind" ON "sagabus_parked" (behind) WHERE behind IS NOT NULL;
CREATE INDEX "sagabus_parked_owner" ON "sagabus_parked" (endpoint, owner) WHERE owner IS NOT NULL;
UPDATE "sagabus_schema" SET version = 2, oldest = 2;
-- rows
INSERT INTO sagabus_activity VALUES ('\x3eb341761bb2b7f3c4a9f59383236b7a', 'main', 1893456000000000, 1893628800000000, 6, 3, 1);
INSERT INTO sagabus_endpoints VALUES ('main', '{"messages":null,"sagas":[{"name":"invoice","version":1,"keys":["id","ref"],"messages":["issued","overdue","payment","settled"],"history":true},{"name":"booking","version":1,"keys":["id"],"messages":["booking","charged","sagabus.workflow.call","sagabus.workflow.cancel","sagabus.workflow.continue","sagabus.workflow.deadline","sagabus.workflow.reminder","sagabus.workflow.retry","sagabus.workflow.undo"],"detail":{"workflowVersions":[{"number":1,"steps":[{"name":"reserved","address":"reserved","kind":"send","note":"publish happened","branches":[{"name":"undo","address":"reserved/undo","undo":true,"steps":[{"name":"released","address":"reserved/undo/released","kind":"send","note":"publish happened","inUndo":true}]}]},{"name":"charge","address":"charge","kind":"await","note":"send charge, await charged, within 30m"},{"name":"confirmed","address":"confirmed","kind":"send","note":"publish happened"}]}]}}],"retention":604800000000000}', 1893456000000000);
INSERT INTO sagabus_history VALUES ('\x01a2e1a6761577f6bb3c7aa46cc8247d', '\x01a2e1a676157757ab30e53768b4ff14', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e1a6-760d-7543-9bf4-2ad0acca0336', 'issued', 1, '', '', '\x7b224944223a22636c6f736564222c22526566223a227265662d636c6f736564227d', '[{"id":"01a2e1a6-7615-778e-9b35-998c5769e83e","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_history VALUES ('\x01a2e1a676157930a26718e84af38083', '\x01a2e1a676157911acde26db03d49908', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e1a6-760d-748b-bc1b-9ee88e6e6fbc', 'issued', 1, '', '', '\x7b224944223a22d181d187d191d1822d31222c22526566223a227265662d31227d', '[{"id":"01a2e1a6-7615-7917-b88a-e68835f490c2","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"счёт-1","Ref":"ref-1","Paid":0}');
INSERT INTO sagabus_history VALUES ('\x01a2e1a6762f74c1bd28bc91a07c82e5', '\x01a2e1a676157757ab30e53768b4ff14', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, '01a2e1a6-762d-73ee-b992-31e24b48b4fc', 'settled', 1, '', 'closed', '\x7b224944223a22636c6f736564227d', 'null', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_history VALUES ('\x01a2e1a6762f755daa5b22b90ba111c4', '\x01a2e1a676157911acde26db03d49908', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, 'seen', 'payment', 1, '', '', '\x7b22526566223a227265662d31222c22416d6f756e74223a312c2254726f75626c65223a22227d', 'null', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}');
INSERT INTO sagabus_inbox VALUES ('\x15950c927e0dda542ed7f2a939450772', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\x47c5101ba5602542ee78dc49e56e5c28', 1894060800000000, '\xab3010c8a4843e11');
INSERT INTO sagabus_inbox VALUES ('\x6eff63279125ced25a8547e5fef85fca', 1894060800000000, '\x3e95c70d85c0e297');
INSERT INTO sagabus_inbox VALUES ('\x7436dbe0fc1f7618b1835bc5119dbcf2', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\x85ef6fa37bc0af0cd67abcc919174588', 1894060800000000, '\x3e95c70d85c0e297');
INSERT INTO sagabus_inbox VALUES ('\x8fafbb9eaf093adbfb1b733f9b419b22', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\xa295819c04d345163ae429d809c39aff', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\xa763be6c4613ef647411979003c0ed68', 1894060800000000, '\xa945153a71d3ffbe');
INSERT INTO sagabus_inbox VALUES ('\xb80419abb6f168cfc7c91cd592affb31', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\xc7a207394db0b0d29ca077c0c86ad07b', 1894060800000000, '\x05f717ae21214630');
INSERT INTO sagabus_inbox VALUES ('\xe90d9c6bd1811eccc88aa246a5824612', 1894060800000000, '\xab3010c8a4843e11');
INSERT INTO sagabus_instances VALUES ('\x01a2e1a676157738a83ed334e8f5e7a7', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, '\x016b0269640769676e6f72656401741001a2e1a6761578a181ee7affba29f298047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d373630642d373538312d613664382d3538623031373362633832380d726273322d636f72722d7365710131', '{"state":{"ID":"ignored"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"PlbCSnVpfE8"}', 1893457800000000);
INSERT INTO sagabus_instances VALUES ('\x01a2e1a676157911acde26db03d49908', 'main', 'invoice', 2, 1, '', 1893456000000000, 1893456000000000, '\x016b0269640ad181d187d191d1822d31016b03726566057265662d3101741001a2e1a676157917b88ae68835f490c203647565076f7665726475651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d373630642d373438622d626331622d3965653838653665366662630d726273322d636f72722d7365710131', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}', 1893457800000000);
INSERT INTO sagabus_instances VALUES ('\x01a2e1a67615793ebc94be4628d8c3e4', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, '\x016b02696408616e73776572656401741001a2e1a6761579bb932ef70f6b80ccf6047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d0d726273322d636f72722d736571013111726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d373630642d373536312d616330332d393966643966383331666634', '{"state":{"ID":"answered"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"WdIL55Tn4qw"}', 1893457800000000);
INSERT INTO sagabus_keys VALUES ('\x0b6d734748914d5c60a65c96c37c4d76', 'main', 'invoice', 'ref', 'ref-1', 8594555515377169035, 'live', '\x01a2e1a676157911acde26db03d49908', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES ('\x1e1fb76e6022aaddcee5f2f7c1c09f7a', 'main', 'invoice', 'id', 'счёт-1', 3264085662404571437, 'live', '\x01a2e1a676157911acde26db03d49908', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES ('\x227ceae6f3b3d3d62074a30826b9d8d5', 'main', 'invoice', 'ref', 'ref-never', 7329563069123637641, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES ('\x949acdce26cc3467feeb5d1ed2db8ebd', 'main', 'invoice', 'ref', 'ref-closed', 6217089302792003591, 'closed', '\x01a2e1a676157757ab30e53768b4ff14', 1893456000000000, '', '01a2e1a6-762d-73ee-b992-31e24b48b4fc', 0);
INSERT INTO sagabus_keys VALUES ('\xc41cf1e412bc65525ec16d29a851a7b2', 'main', 'booking', 'id', 'ignored', 6486692628469280721, 'live', '\x01a2e1a676157738a83ed334e8f5e7a7', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES ('\xcf32f5e58e110f1f0a7172694bc92a05', 'main', 'invoice', 'ref', 'ref-2', 5786259178729138609, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES ('\xd76921637230980200bfcb4eccdfbbf0', 'main', 'invoice', 'id', 'closed', 6975522169290937275, 'closed', '\x01a2e1a676157757ab30e53768b4ff14', 1893456000000000, '', '01a2e1a6-762d-73ee-b992-31e24b48b4fc', 0);
INSERT INTO sagabus_keys VALUES ('\xe0bbdff2c279ba0841f982f62c4198fa', 'main', 'booking', 'id', 'answered', 1949856243243190351, 'live', '\x01a2e1a67615793ebc94be4628d8c3e4', 0, '', '', 0);
INSERT INTO sagabus_lines VALUES ('\x0b6d734748914d5c60a65c96c37c4d76', 2097151, '\x01a2e1a6763479e69eb042ffac5bd53f');
INSERT INTO sagabus_outbox VALUES ('\x01a2e1a676157844aba85dbc241d78ea', 'main', 1893456000863415, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', '\x01a2e1a676157738a83ed334e8f5e7a7', '\x0b726273322d6d73672d69645630316132653161362d373631352d373733382d613833652d6433333465386635653761373a66353461646564373a30316132653161362d373631352d373834342d616261382d3564626332343164373865613a312e300d726273322d6d73672d747970650663686172676511726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a303013726273322d73656e6465722d61646472657373046d61696e0d726273322d636f72722d736571013113726273322d72657475726e2d61646472657373046d61696e0c726273322d636f72722d69642430316132653161362d373630642d373538312d613664382d353862303137336263383238', '\x7b224944223a2269676e6f726564227d');
INSERT INTO sagabus_outbox VALUES ('\x01a2e1a676157962b0f8c692600851df', 'main', 1893456000863415, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', '\x01a2e1a67615793ebc94be4628d8c3e4', '\x0d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a303013726273322d73656e6465722d61646472657373046d61696e0b726273322d6d73672d69645630316132653161362d373631352d373933652d626339342d6265343632386438633365343a66353461646564373a30316132653161362d373631352d373936322d623066382d6336393236303038353164663a312e3013726273322d72657475726e2d61646472657373046d61696e0c726273322d636f72722d69642430316132653161362d373630642d373536312d616330332d3939666439663833316666340d726273322d636f72722d73657101310d726273322d6d73672d747970650663686172676511726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e7403703270', '\x7b224944223a22616e737765726564227d');
INSERT INTO sagabus_parked VALUES ('\x01a2e1a6763479b3b058ee6380d22fa1', 'main', 1, 'dead', '', 1799082112557273, 1, '\xa295819c04d345163ae429d809c39aff', 0, '', 0, 0, 1893456000000000, 0, 0, '01a2e1a6-762d-73bc-94ea-8402503f8fd3', 'payment', 'invoice', '\x0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', '\x01a2e1a676157911acde26db03d49908', 'the payment''s account is unknown', 'the payment''s account is unknown', '', '\x0b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e353537323434302b30303a30300c726273322d636f72722d69642430316132653161362d373632642d373362632d393465612d3834303235303366386664330d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373632642d373362632d393465612d3834303235303366386664330d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d38', '\x7b22526566223a227265662d31222c22416d6f756e74223a3330302c2254726f75626c65223a226c617374696e67227d', 0, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES ('\x01a2e1a6763479e69eb042ffac5bd53f', 'main', 1, 'retrying', '', 1799082112557274, 3, '\x7436dbe0fc1f7618b1835bc5119dbcf2', 0, '', 0, 1893456004553841, 1893456000000000, 0, 0, '01a2e1a6-762d-73d2-a596-ca383395b5dc', 'payment', 'invoice', '\x0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', '\x01a2e1a676157911acde26db03d49908', 'the bank is away', 'the bank is away', '', '\x0b726273322d6d73672d69642430316132653161362d373632642d373364322d613539362d6361333833333935623564630d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e353537323530302b30303a30300c726273322d636f72722d69642430316132653161362d373632642d373364322d613539362d6361333833333935623564630d726273322d636f72722d7365710130', '\x7b22526566223a227265662d31222c22416d6f756e74223a32302c2254726f75626c65223a2270617373696e67227d', 2097151, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES ('\x01a2e1a676507e83aa1bc3d7ba129901', 'main', 1, 'held', '', 1799082112589608, 0, '\x15950c927e0dda542ed7f2a939450772', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e1a6-764d-7862-9850-b325535f4d55', 'payment', 'invoice', '\xcf32f5e58e110f1f0a7172694bc92a05', 'ref', 'ref-2', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-2", and this message cannot start one', '', '\x0b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e353839353434302b30303a30300c726273322d636f72722d69642430316132653161362d373634642d373836322d393835302d6233323535333566346435350d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373634642d373836322d393835302d6233323535333566346435350d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d38', '\x7b22526566223a227265662d32222c22416d6f756e74223a352c2254726f75626c65223a22227d', 3145726, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES ('\x01a2e1a6765170188244b1a68c7648e4', 'main', 1, 'held', '', 1799082112589610, 0, '\xc7a207394db0b0d29ca077c0c86ad07b', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e1a6-764d-78dc-88d8-7713e1cf4e1a', 'payment', 'invoice', '\x227ceae6f3b3d3d62074a30826b9d8d5', 'ref', 'ref-never', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-never", and this message cannot start one', '', '\x0b726273322d6d73672d69642430316132653161362d373634642d373864632d383864382d3737313365316366346531610d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e353839353830302b30303a30300c726273322d636f72722d69642430316132653161362d373634642d373864632d383864382d3737313365316366346531610d726273322d636f72722d7365710130', '\x7b22526566223a227265662d6e65766572222c22416d6f756e74223a302c2254726f75626c65223a22227d', 3145727, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES ('\x01a2e1a6765174c5bd8a8e41a01c3fed', 'main', 1, 'late', '', 1799082112589611, 0, '\xb80419abb6f168cfc7c91cd592affb31', 0, 'invoice', 0, 0, 1893456000000000, 0, 1894060800000000, '01a2e1a6-764d-7913-b603-42103a693b98', 'payment', 'invoice', '\x949acdce26cc3467feeb5d1ed2db8ebd', 'ref', 'ref-closed', '\x01a2e1a676157757ab30e53768b4ff14', 'its key is closed', 'ref "ref-closed" of saga invoice was closed at 2030-01-01T00:00:00Z', '', '\x0b726273322d6d73672d69642430316132653161362d373634642d373931332d623630332d3432313033613639336239380d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e353839353934302b30303a30300c726273322d636f72722d69642430316132653161362d373634642d373931332d623630332d3432313033613639336239380d726273322d636f72722d7365710130', '\x7b22526566223a227265662d636c6f736564222c22416d6f756e74223a302c2254726f75626c65223a22227d', 0, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_queued VALUES ('\x01a2e1a67668776b95db499be122e152', 'archive', 1893456000000000, 0, NULL, 0, 251, '\x0b726273322d696e74656e74037075620d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35322e363134393939302b30303a30300c726273322d636f72722d69642430316132653161362d373636372d373030612d623266632d3933346461383937633736380d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373636372d373030612d623266632d3933346461383937633736380d726273322d6d73672d7479706507736574746c656411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d38', '\x7b224944223a22717565756564227d');
INSERT INTO sagabus_queues VALUES ('\x5ab01053716ef5fc4ed61d292400bab6', 'archive');
INSERT INTO sagabus_subscriptions VALUES ('\xb11536cc07b5dcf446bbd61da0ac101b', 'archive', 'settled');
SELECT setval('sagabus_positions', 2097153);
