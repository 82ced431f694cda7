CREATE TABLE "sagabus_schema" (version bigint NOT NULL, oldest bigint NOT NULL);
INSERT INTO "sagabus_schema" (version, oldest) VALUES (0, 0);

CREATE TABLE "sagabus_endpoints" (
	name text PRIMARY KEY,
	description text NOT NULL,
	started bigint NOT NULL
);

CREATE TABLE "sagabus_instances" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	saga text NOT NULL,
	revision bigint NOT NULL,
	version bigint NOT NULL,
	status text NOT NULL,
	created bigint NOT NULL,
	updated bigint NOT NULL,
	meta blob,
	data text NOT NULL
);
CREATE INDEX "sagabus_instances_saga" ON "sagabus_instances" (endpoint, saga, status, created, id);

CREATE TABLE "sagabus_keys" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	saga text NOT NULL,
	name text NOT NULL,
	value text NOT NULL,
	revision bigint NOT NULL,
	state text NOT NULL,
	instance blob,
	ended bigint NOT NULL,
	outcome text NOT NULL,
	message_id text NOT NULL,
	expires bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_keys_expires" ON "sagabus_keys" (expires) WHERE expires > 0;

CREATE TABLE "sagabus_inbox" (
	id blob PRIMARY KEY,
	expires bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_inbox_expires" ON "sagabus_inbox" (expires);

CREATE TABLE "sagabus_outbox" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	due bigint NOT NULL,
	created bigint NOT NULL,
	scheduled bigint NOT NULL,
	queue text NOT NULL,
	topic text NOT NULL,
	refusals bigint NOT NULL,
	refusal text NOT NULL,
	refused_sender blob,
	headers blob,
	body blob
);
CREATE INDEX "sagabus_outbox_due" ON "sagabus_outbox" (endpoint, due, id);
CREATE INDEX "sagabus_outbox_refused" ON "sagabus_outbox" (created, id, endpoint) WHERE refusals > 0;
CREATE INDEX "sagabus_outbox_sender" ON "sagabus_outbox" (refused_sender) WHERE refused_sender IS NOT NULL;

CREATE TABLE "sagabus_parked" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	revision bigint NOT NULL,
	state text NOT NULL,
	sender text NOT NULL,
	arrival bigint NOT NULL,
	attempts bigint NOT NULL,
	inbox blob,
	unadmitted bigint NOT NULL,
	only_saga text NOT NULL,
	unsupported bigint NOT NULL,
	due bigint NOT NULL,
	claims bigint NOT NULL,
	parked bigint NOT NULL,
	held_until bigint NOT NULL,
	expires bigint NOT NULL,
	message_id text NOT NULL,
	type text NOT NULL,
	saga text NOT NULL,
	key_id blob,
	key_name text NOT NULL,
	key_value text NOT NULL,
	instance blob,
	cause text NOT NULL,
	reason text NOT NULL,
	failures text NOT NULL,
	headers blob,
	body blob
);
CREATE INDEX "sagabus_parked_due" ON "sagabus_parked" (endpoint, due, id) WHERE due > 0;
CREATE INDEX "sagabus_parked_key" ON "sagabus_parked" (key_id, state, arrival) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_parked_inbox" ON "sagabus_parked" (inbox) WHERE inbox IS NOT NULL;
CREATE INDEX "sagabus_parked_expires" ON "sagabus_parked" (expires) WHERE expires > 0;
CREATE INDEX "sagabus_parked_cause" ON "sagabus_parked" (state, endpoint, saga, type, cause, parked, id);
CREATE INDEX "sagabus_parked_instance" ON "sagabus_parked" (instance) WHERE instance IS NOT NULL;
CREATE INDEX "sagabus_parked_keyless" ON "sagabus_parked" (state, parked) WHERE state = 'dead' AND key_id IS NULL;
CREATE INDEX "sagabus_parked_message" ON "sagabus_parked" (message_id);

CREATE TABLE "sagabus_strikes" (
	id blob PRIMARY KEY,
	strikes bigint NOT NULL,
	expires bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_strikes_expires" ON "sagabus_strikes" (expires);

CREATE TABLE "sagabus_history" (
	id blob PRIMARY KEY,
	instance blob NOT NULL,
	endpoint text NOT NULL,
	saga text NOT NULL,
	revision bigint NOT NULL,
	at bigint NOT NULL,
	expires bigint NOT NULL,
	message_id text NOT NULL,
	type text NOT NULL,
	version bigint NOT NULL,
	status text NOT NULL,
	ending text NOT NULL,
	body blob,
	sent text NOT NULL,
	data text NOT NULL
);
CREATE INDEX "sagabus_history_instance" ON "sagabus_history" (instance, revision, id);
CREATE INDEX "sagabus_history_expires" ON "sagabus_history" (expires);

CREATE TABLE "sagabus_activity" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	minute bigint NOT NULL,
	expires bigint NOT NULL,
	handled bigint NOT NULL,
	retried bigint NOT NULL,
	dead bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_activity_expires" ON "sagabus_activity" (expires);

CREATE TABLE "sagabus_audit" (
	id blob PRIMARY KEY,
	part_of blob,
	at bigint NOT NULL,
	actor text NOT NULL,
	note text NOT NULL,
	kind text NOT NULL,
	count bigint NOT NULL,
	endpoint text NOT NULL,
	subject blob,
	key_id blob,
	instance blob,
	summary text NOT NULL,
	headers blob,
	body blob
);
CREATE INDEX "sagabus_audit_whole" ON "sagabus_audit" (at, id) WHERE part_of IS NULL;
CREATE INDEX "sagabus_audit_part" ON "sagabus_audit" (part_of, at, id) WHERE part_of IS NOT NULL;
CREATE INDEX "sagabus_audit_subject" ON "sagabus_audit" (subject) WHERE subject IS NOT NULL;
CREATE INDEX "sagabus_audit_key" ON "sagabus_audit" (key_id) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_audit_instance" ON "sagabus_audit" (instance) WHERE instance IS NOT NULL;

CREATE TABLE "sagabus_queues" (
	id blob PRIMARY KEY,
	name text NOT NULL
) WITHOUT ROWID;

CREATE TABLE "sagabus_subscriptions" (
	topic_id blob NOT NULL,
	queue text NOT NULL,
	topic text NOT NULL,
	PRIMARY KEY (topic_id, queue)
) WITHOUT ROWID;

CREATE TABLE "sagabus_queued" (
	id blob PRIMARY KEY,
	queue text NOT NULL,
	sent bigint NOT NULL,
	due bigint NOT NULL,
	consumer blob,
	expires bigint NOT NULL,
	size bigint NOT NULL,
	headers blob,
	body blob
);
CREATE INDEX "sagabus_queued_due" ON "sagabus_queued" (queue, due, sent, id);
CREATE INDEX "sagabus_queued_expires" ON "sagabus_queued" (expires) WHERE expires > 0;
CREATE UNIQUE INDEX "sagabus_schema_version" ON "sagabus_schema" (version);

ALTER TABLE "sagabus_inbox" RENAME COLUMN id TO hash;
ALTER TABLE "sagabus_inbox" ADD COLUMN names blob;

DROP TABLE "sagabus_strikes";

CREATE TABLE "sagabus_processes" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	seen bigint NOT NULL,
	steady bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_processes_endpoint" ON "sagabus_processes" (endpoint);

CREATE TABLE "sagabus_markers" (
	id blob PRIMARY KEY,
	endpoint text NOT NULL,
	sent bigint NOT NULL
) WITHOUT ROWID;
CREATE INDEX "sagabus_markers_sent" ON "sagabus_markers" (endpoint, sent);

DROP INDEX "sagabus_parked_due";
DROP INDEX "sagabus_parked_key";
UPDATE "sagabus_parked" SET held_until = 0 WHERE held_until > 0 AND state <> 'held';
UPDATE "sagabus_parked" SET due = 1 WHERE claims > 0 AND due > 0;
ALTER TABLE "sagabus_parked" DROP COLUMN claims;
ALTER TABLE "sagabus_parked" RENAME COLUMN unadmitted TO stage;
ALTER TABLE "sagabus_parked" ADD COLUMN position bigint NOT NULL DEFAULT 0 CHECK (state <> 'dead' OR held_until = 0);
ALTER TABLE "sagabus_parked" ADD COLUMN behind blob;
ALTER TABLE "sagabus_parked" ADD COLUMN stride bigint NOT NULL DEFAULT 0;
ALTER TABLE "sagabus_parked" ADD COLUMN gate text NOT NULL DEFAULT '';
ALTER TABLE "sagabus_parked" ADD COLUMN owner blob;
ALTER TABLE "sagabus_parked" ADD COLUMN deaths bigint NOT NULL DEFAULT 0;
ALTER TABLE "sagabus_parked" ADD COLUMN excuses bigint NOT NULL DEFAULT 0;
UPDATE "sagabus_parked" SET revision = revision + 1, position = arrival,
	due = CASE state WHEN 'released' THEN 1 ELSE due END,
	cause = CASE state WHEN 'released' THEN 'waiting its turn' ELSE cause END,
	reason = CASE state WHEN 'released' THEN '' ELSE reason END,
	state = CASE state WHEN 'released' THEN 'waiting' ELSE state END
	WHERE state IN ('held', 'released', 'retrying');
CREATE TABLE "sagabus_positions" (last bigint NOT NULL);
INSERT INTO "sagabus_positions" SELECT coalesce(max(position), 1) FROM "sagabus_parked";

CREATE TABLE "sagabus_lines" (
	line blob NOT NULL,
	position bigint NOT NULL,
	message blob NOT NULL,
	PRIMARY KEY (line, position, message)
) WITHOUT ROWID;
INSERT INTO "sagabus_lines" (line, position, message) SELECT coalesce(key_id, instance), position, id FROM "sagabus_parked"
	WHERE state IN ('waiting', 'retrying') AND coalesce(key_id, instance) IS NOT NULL;
CREATE INDEX "sagabus_lines_message" ON "sagabus_lines" (message);

ALTER TABLE "sagabus_instances" ADD COLUMN due bigint NOT NULL DEFAULT 0;
UPDATE "sagabus_instances" SET due = timeouts.earliest
	FROM (SELECT unhex(CAST(substr(headers, nullif(instr(headers, CAST(char(18) || 'sagabus-timeout-of$' AS blob)), 0) + 20, 36) AS text), '-') AS instance, min(scheduled) AS earliest FROM "sagabus_outbox" WHERE queue = endpoint GROUP BY 1) timeouts
	WHERE id = timeouts.instance;
CREATE INDEX "sagabus_instances_due" ON "sagabus_instances" (endpoint, due) WHERE due > 0;

INSERT INTO "sagabus_parked" (id, endpoint, revision, state, sender, arrival, attempts, stage, only_saga, unsupported, due, parked,
	held_until, expires, message_id, type, saga, instance, key_name, key_value, cause, reason, failures, headers, body)
	SELECT o.id, o.endpoint, 1, 'scheduled', '', o.created, 0, 0, '', 0, 0, o.created,
	0, 0, lower(printf('%.8s-%.4s-%.4s-%.4s-%s', hex(o.id), substr(hex(o.id), 9), substr(hex(o.id), 13), substr(hex(o.id), 17), substr(hex(o.id), 21))), '', i.saga, i.id, '', '', '', '', '', headers, body
	FROM "sagabus_outbox" o JOIN "sagabus_instances" i ON i.id = unhex(CAST(substr(headers, nullif(instr(headers, CAST(char(18) || 'sagabus-timeout-of$' AS blob)), 0) + 20, 36) AS text), '-') WHERE o.queue = o.endpoint AND instr(i.meta, o.id) > 0;
DELETE FROM "sagabus_outbox" WHERE id IN (SELECT id FROM "sagabus_parked" WHERE state IN ('held', 'scheduled'));
UPDATE "sagabus_outbox" SET due = 2 WHERE refusals > 0 AND due = 1;

CREATE INDEX "sagabus_parked_key" ON "sagabus_parked" (key_id, state, position) WHERE key_id IS NOT NULL;
CREATE INDEX "sagabus_parked_due" ON "sagabus_parked" (endpoint, gate, due, arrival) WHERE due > 0;
CREATE INDEX "sagabus_parked_hold" ON "sagabus_parked" (endpoint, held_until) WHERE held_until > 0;
CREATE INDEX "sagabus_parked_behind" ON "sagabus_parked" (behind) WHERE behind IS NOT NULL;
CREATE INDEX "sagabus_parked_owner" ON "sagabus_parked" (endpoint, owner) WHERE owner IS NOT NULL;
UPDATE "sagabus_schema" SET version = 2, oldest = 2;
-- rows
INSERT INTO sagabus_activity VALUES (X'3eb341761bb2b7f3c4a9f59383236b7a', 'main', 1893456000000000, 1893628800000000, 6, 3, 1);
INSERT INTO sagabus_endpoints VALUES ('main', '{"messages":null,"sagas":[{"name":"invoice","version":1,"keys":["id","ref"],"messages":["issued","overdue","payment","settled"],"history":true},{"name":"booking","version":1,"keys":["id"],"messages":["booking","charged","sagabus.workflow.call","sagabus.workflow.cancel","sagabus.workflow.continue","sagabus.workflow.deadline","sagabus.workflow.reminder","sagabus.workflow.retry","sagabus.workflow.undo"],"detail":{"workflowVersions":[{"number":1,"steps":[{"name":"reserved","address":"reserved","kind":"send","note":"publish happened","branches":[{"name":"undo","address":"reserved/undo","undo":true,"steps":[{"name":"released","address":"reserved/undo/released","kind":"send","note":"publish happened","inUndo":true}]}]},{"name":"charge","address":"charge","kind":"await","note":"send charge, await charged, within 30m"},{"name":"confirmed","address":"confirmed","kind":"send","note":"publish happened"}]}]}}],"retention":604800000000000}', 1893456000000000);
INSERT INTO sagabus_history VALUES (X'01a2e1a66fee760ab18e3acb28dac733', X'01a2e1a66fee75c799552ea53e92734d', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e1a6-6fed-7b12-9c0b-a4616abccad2', 'issued', 1, '', '', X'7b224944223a22d181d187d191d1822d31222c22526566223a227265662d31227d', '[{"id":"01a2e1a6-6fee-75d6-92de-a649db97a38f","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"счёт-1","Ref":"ref-1","Paid":0}');
INSERT INTO sagabus_history VALUES (X'01a2e1a66fee7634b07d6198d9cac98d', X'01a2e1a66fee7624b5282dcbfc67f758', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e1a6-6fed-7be4-b702-5d30b7103e25', 'issued', 1, '', '', X'7b224944223a22636c6f736564222c22526566223a227265662d636c6f736564227d', '[{"id":"01a2e1a6-6fee-7629-9509-9e7e5d10da21","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_history VALUES (X'01a2e1a670217c00b371bdecc5280bb2', X'01a2e1a66fee7624b5282dcbfc67f758', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, '01a2e1a6-7021-7211-9a49-d9aa3730de6d', 'settled', 1, '', 'closed', X'7b224944223a22636c6f736564227d', 'null', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_history VALUES (X'01a2e1a670257d3e94d0fdfaa709a8c3', X'01a2e1a66fee75c799552ea53e92734d', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, 'seen', 'payment', 1, '', '', X'7b22526566223a227265662d31222c22416d6f756e74223a312c2254726f75626c65223a22227d', 'null', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}');
INSERT INTO sagabus_inbox VALUES (X'1689b287e39633715816552d455253ff', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'29f51729d5874ba0944fbc5ee7e1c6f2', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'36c53d86a0a5f6976820b596ba3165ae', 1894060800000000, X'ab3010c8a4843e11');
INSERT INTO sagabus_inbox VALUES (X'39df805f165c03ff4cd4fa7fcaf3b426', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'3ee8c9c270bcad6606630f9a6cc47b74', 1894060800000000, X'3e95c70d85c0e297');
INSERT INTO sagabus_inbox VALUES (X'6c6a297d09392a881a2895d9a41f3244', 1894060800000000, X'ab3010c8a4843e11');
INSERT INTO sagabus_inbox VALUES (X'8fafbb9eaf093adbfb1b733f9b419b22', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'ae33d6c18ab08b0c0bef4471ba8733f2', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'bc75154432072d03bd447625e75c7374', 1894060800000000, X'3e95c70d85c0e297');
INSERT INTO sagabus_inbox VALUES (X'cdb2981e5d6653d57734d1a34b41ad75', 1894060800000000, X'a945153a71d3ffbe');
INSERT INTO sagabus_inbox VALUES (X'd90a4cf8909906566cd9c2e67928957c', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_instances VALUES (X'01a2e1a66fee722898595b04720a362e', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, X'016b0269640769676e6f72656401741001a2e1a66fee72fe9021e043d1e06eaf047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d366665642d376335382d616437312d3361656263393762363638330d726273322d636f72722d7365710131', '{"state":{"ID":"ignored"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"PlbCSnVpfE8"}', 1893457800000000);
INSERT INTO sagabus_instances VALUES (X'01a2e1a66fee75c799552ea53e92734d', 'main', 'invoice', 2, 1, '', 1893456000000000, 1893456000000000, X'016b0269640ad181d187d191d1822d31016b03726566057265662d3101741001a2e1a66fee75d692dea649db97a38f03647565076f7665726475651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d366665642d376231322d396330622d6134363136616263636164320d726273322d636f72722d7365710131', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}', 1893457800000000);
INSERT INTO sagabus_instances VALUES (X'01a2e1a66fee764881cd9ef9575973d3', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, X'016b02696408616e73776572656401741001a2e1a66fee7698a05fd57694433403047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653161362d366665642d376266382d616533652d6665616336383861613235620d726273322d636f72722d7365710131', '{"state":{"ID":"answered"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"WdIL55Tn4qw"}', 1893457800000000);
INSERT INTO sagabus_keys VALUES (X'0b6d734748914d5c60a65c96c37c4d76', 'main', 'invoice', 'ref', 'ref-1', 4949874814997995283, 'live', X'01a2e1a66fee75c799552ea53e92734d', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'1e1fb76e6022aaddcee5f2f7c1c09f7a', 'main', 'invoice', 'id', 'счёт-1', 1992490788232554705, 'live', X'01a2e1a66fee75c799552ea53e92734d', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'227ceae6f3b3d3d62074a30826b9d8d5', 'main', 'invoice', 'ref', 'ref-never', 2021704819063211431, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES (X'949acdce26cc3467feeb5d1ed2db8ebd', 'main', 'invoice', 'ref', 'ref-closed', 6301337539838528509, 'closed', X'01a2e1a66fee7624b5282dcbfc67f758', 1893456000000000, '', '01a2e1a6-7021-7211-9a49-d9aa3730de6d', 0);
INSERT INTO sagabus_keys VALUES (X'c41cf1e412bc65525ec16d29a851a7b2', 'main', 'booking', 'id', 'ignored', 5786117643581906737, 'live', X'01a2e1a66fee722898595b04720a362e', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'cf32f5e58e110f1f0a7172694bc92a05', 'main', 'invoice', 'ref', 'ref-2', 5534108195556724815, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES (X'd76921637230980200bfcb4eccdfbbf0', 'main', 'invoice', 'id', 'closed', 996169210603864935, 'closed', X'01a2e1a66fee7624b5282dcbfc67f758', 1893456000000000, '', '01a2e1a6-7021-7211-9a49-d9aa3730de6d', 0);
INSERT INTO sagabus_keys VALUES (X'e0bbdff2c279ba0841f982f62c4198fa', 'main', 'booking', 'id', 'answered', 1996737933316192507, 'live', X'01a2e1a66fee764881cd9ef9575973d3', 0, '', '', 0);
INSERT INTO sagabus_lines VALUES (X'0b6d734748914d5c60a65c96c37c4d76', 2097151, X'01a2e1a670317e889cbed41d98a7549c');
INSERT INTO sagabus_outbox VALUES (X'01a2e1a66fee72d1bd05fd591500f769', 'main', 1893456000995166, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', X'01a2e1a66fee722898595b04720a362e', X'0b726273322d6d73672d69645630316132653161362d366665652d373232382d393835392d3562303437323061333632653a66353461646564373a30316132653161362d366665652d373264312d626430352d6664353931353030663736393a312e3011726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a303013726273322d73656e6465722d61646472657373046d61696e13726273322d72657475726e2d61646472657373046d61696e0c726273322d636f72722d69642430316132653161362d366665642d376335382d616437312d3361656263393762363638330d726273322d6d73672d74797065066368617267650b726273322d696e74656e74037032700d726273322d636f72722d7365710131', X'7b224944223a2269676e6f726564227d');
INSERT INTO sagabus_outbox VALUES (X'01a2e1a66fee7688b007e359020169a3', 'main', 1893456000753892, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', X'01a2e1a66fee764881cd9ef9575973d3', X'0c726273322d636f72722d69642430316132653161362d366665642d376266382d616533652d6665616336383861613235620b726273322d6d73672d69645630316132653161362d366665652d373634382d383163642d3965663935373539373364333a66353461646564373a30316132653161362d366665652d373638382d623030372d6533353930323031363961333a312e3011726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a303013726273322d72657475726e2d61646472657373046d61696e0d726273322d636f72722d73657101310d726273322d6d73672d747970650663686172676513726273322d73656e6465722d61646472657373046d61696e', X'7b224944223a22616e737765726564227d');
INSERT INTO sagabus_parked VALUES (X'01a2e1a670317c77a8550be98e6d1e2b', 'main', 1, 'dead', '', 1799082111009204, 1, X'd90a4cf8909906566cd9c2e67928957c', 0, '', 0, 0, 1893456000000000, 0, 0, '01a2e1a6-7021-71ab-b919-87904a2750cf', 'payment', 'invoice', X'0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', X'01a2e1a66fee75c799552ea53e92734d', 'the payment''s account is unknown', 'the payment''s account is unknown', '', X'0d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303039313036302b30303a30300c726273322d636f72722d69642430316132653161362d373032312d373161622d623931392d3837393034613237353063660d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373032312d373161622d623931392d383739303461323735306366', X'7b22526566223a227265662d31222c22416d6f756e74223a3330302c2254726f75626c65223a226c617374696e67227d', 0, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e1a670317e889cbed41d98a7549c', 'main', 1, 'retrying', '', 1799082111009205, 3, X'ae33d6c18ab08b0c0bef4471ba8733f2', 0, '', 0, 1893456004619326, 1893456000000000, 0, 0, '01a2e1a6-7021-71d1-94e5-aadc9bd41dba', 'payment', 'invoice', X'0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', X'01a2e1a66fee75c799552ea53e92734d', 'the bank is away', 'the bank is away', '', X'0b726273322d6d73672d69642430316132653161362d373032312d373164312d393465352d6161646339626434316462610d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303039313139302b30303a30300c726273322d636f72722d69642430316132653161362d373032312d373164312d393465352d6161646339626434316462610d726273322d636f72722d7365710130', X'7b22526566223a227265662d31222c22416d6f756e74223a32302c2254726f75626c65223a2270617373696e67227d', 2097151, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e1a670577dae92e8107633689309', 'main', 1, 'held', '', 1799082111050772, 0, X'29f51729d5874ba0944fbc5ee7e1c6f2', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e1a6-704a-7ae5-ab30-0d85bf08c780', 'payment', 'invoice', X'cf32f5e58e110f1f0a7172694bc92a05', 'ref', 'ref-2', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-2", and this message cannot start one', '', X'0c726273322d636f72722d69642430316132653161362d373034612d376165352d616233302d3064383562663038633738300d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373034612d376165352d616233302d3064383562663038633738300d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303530373038302b30303a3030', X'7b22526566223a227265662d32222c22416d6f756e74223a352c2254726f75626c65223a22227d', 3145726, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e1a6705874a7b887860f9872aa5f', 'main', 1, 'held', '', 1799082111050775, 0, X'1689b287e39633715816552d455253ff', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e1a6-704a-7b7b-95f2-4a6cdc2ec903', 'payment', 'invoice', X'227ceae6f3b3d3d62074a30826b9d8d5', 'ref', 'ref-never', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-never", and this message cannot start one', '', X'0c726273322d636f72722d69642430316132653161362d373034612d376237622d393566322d3461366364633265633930330d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373034612d376237622d393566322d3461366364633265633930330d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303530373532302b30303a3030', X'7b22526566223a227265662d6e65766572222c22416d6f756e74223a302c2254726f75626c65223a22227d', 3145727, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e1a6705874e786871a9c1a48a096', 'main', 1, 'late', '', 1799082111050776, 0, X'39df805f165c03ff4cd4fa7fcaf3b426', 0, 'invoice', 0, 0, 1893456000000000, 0, 1894060800000000, '01a2e1a6-704a-7b8e-8ea0-3707407a2868', 'payment', 'invoice', X'949acdce26cc3467feeb5d1ed2db8ebd', 'ref', 'ref-closed', X'01a2e1a66fee7624b5282dcbfc67f758', 'its key is closed', 'ref "ref-closed" of saga invoice was closed at 2030-01-01T00:00:00Z', '', X'0b726273322d6d73672d69642430316132653161362d373034612d376238652d386561302d3337303734303761323836380d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303530373537302b30303a30300c726273322d636f72722d69642430316132653161362d373034612d376238652d386561302d3337303734303761323836380d726273322d636f72722d7365710130', X'7b22526566223a227265662d636c6f736564222c22416d6f756e74223a302c2254726f75626c65223a22227d', 0, NULL, 0, '', NULL, 0, 0);
DELETE FROM sagabus_positions;
INSERT INTO sagabus_positions VALUES (2097153);
INSERT INTO sagabus_queued VALUES (X'01a2e1a670687b99ad687365fd06b548', 'archive', 1893456000000000, 0, NULL, 0, 251, X'0c726273322d636f72722d69642430316132653161362d373036382d373735612d396366382d6364343634643839633263380d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653161362d373036382d373735612d396366382d6364343634643839633263380d726273322d6d73672d7479706507736574746c656411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037075620d726273322d73656e7474696d6521323032372d30312d30345431373a30313a35312e303830343737302b30303a3030', X'7b224944223a22717565756564227d');
INSERT INTO sagabus_queues VALUES (X'5ab01053716ef5fc4ed61d292400bab6', 'archive');
INSERT INTO sagabus_subscriptions VALUES (X'b11536cc07b5dcf446bbd61da0ac101b', 'archive', 'settled');
