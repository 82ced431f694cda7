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
INSERT INTO sagabus_history VALUES (X'01a2e19c9ef87eeda11f17ae92adea45', X'01a2e19c9ef87e89915d0c880cc51c67', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e19c-9ef8-7393-ae08-82a354359f6b', 'issued', 1, '', '', X'7b224944223a22d181d187d191d1822d31222c22526566223a227265662d31227d', '[{"id":"01a2e19c-9ef8-7e97-be77-445657cdf99b","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"счёт-1","Ref":"ref-1","Paid":0}');
INSERT INTO sagabus_history VALUES (X'01a2e19c9ef87f18907671fe13b3cf53', X'01a2e19c9ef87f078a0244de1da865f2', 'main', 'invoice', 1, 1893456000000000, 1893542400000000, '01a2e19c-9ef8-74b0-8f02-4dfcc4c2cf37', 'issued', 1, '', '', X'7b224944223a22636c6f736564222c22526566223a227265662d636c6f736564227d', '[{"id":"01a2e19c-9ef8-7f0c-b073-a81108491361","type":"overdue","queue":"main","due":1893457800000000,"body":"e30="}]', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_history VALUES (X'01a2e19c9efd703fa63e8d707d950d79', X'01a2e19c9ef87e89915d0c880cc51c67', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, 'seen', 'payment', 1, '', '', X'7b22526566223a227265662d31222c22416d6f756e74223a312c2254726f75626c65223a22227d', 'null', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}');
INSERT INTO sagabus_history VALUES (X'01a2e19c9efd7496bc5b08a890abc915', X'01a2e19c9ef87f078a0244de1da865f2', 'main', 'invoice', 2, 1893456000000000, 1893542400000000, '01a2e19c-9efc-76b6-a89a-7cae868ad6fe', 'settled', 1, '', 'closed', X'7b224944223a22636c6f736564227d', 'null', '{"ID":"closed","Ref":"ref-closed","Paid":0}');
INSERT INTO sagabus_inbox VALUES (X'3a70e07078b64142437fcfa496a7b451', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'4ab698081e17f2bf166943cfd4462771', 1894060800000000, X'a945153a71d3ffbe');
INSERT INTO sagabus_inbox VALUES (X'51d906a178368103b47d3615c9cb11e5', 1894060800000000, X'3e95c70d85c0e297');
INSERT INTO sagabus_inbox VALUES (X'5e7ba56ee1eb1d41acc4019dd07550eb', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'8fafbb9eaf093adbfb1b733f9b419b22', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'971a6a82db0906b2d0e360bfb8b34944', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'994d2fdaaf5f6fd6bbad34c9f3a8dc1c', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'9e57b0aa533ca5e7daf4abbf0b8fc8eb', 1894060800000000, X'ab3010c8a4843e11');
INSERT INTO sagabus_inbox VALUES (X'd27eab3a381006f63e960524f307d8a7', 1894060800000000, X'05f717ae21214630');
INSERT INTO sagabus_inbox VALUES (X'f788b20f366bd83702e1fcad7f586622', 1894060800000000, X'ab3010c8a4843e11');
INSERT INTO sagabus_inbox VALUES (X'ff10443ead79a61f200d3fb15d5e03ca', 1894060800000000, X'3e95c70d85c0e297');
INSERT INTO sagabus_instances VALUES (X'01a2e19c9ef87aedab77f21fd32a1973', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, X'016b0269640769676e6f72656401741001a2e19c9ef87bd18ea29b26cd9a4d4f047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653139632d396566382d373534662d396432662d3066633236376237626363300d726273322d636f72722d7365710131', '{"state":{"ID":"ignored"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"PlbCSnVpfE8"}', 1893457800000000);
INSERT INTO sagabus_instances VALUES (X'01a2e19c9ef87e89915d0c880cc51c67', 'main', 'invoice', 2, 1, '', 1893456000000000, 1893456000000000, X'016b0269640ad181d187d191d1822d31016b03726566057265662d3101741001a2e19c9ef87e97be77445657cdf99b03647565076f7665726475651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653139632d396566382d373339332d616530382d3832613335343335396636620d726273322d636f72722d7365710131', '{"ID":"счёт-1","Ref":"ref-1","Paid":1}', 1893457800000000);
INSERT INTO sagabus_instances VALUES (X'01a2e19c9ef87f2cb7135e3b529bf684', 'main', 'booking', 1, 1, 'waiting at charge', 1893456000000000, 1893456000000000, X'016b02696408616e73776572656401741001a2e19c9ef9701c9c65cf1c3cd673ba047374657019736167616275732e776f726b666c6f772e646561646c696e651031383933343537383030303030303030016d76027b7d11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380c726273322d636f72722d69642430316132653139632d396566382d373465342d383931642d3839373032373739363462310d726273322d636f72722d7365710131', '{"state":{"ID":"answered"},"checkpoint":{"status":"waiting","step":"charge","owed":[{"branch":"reserved/undo"}]},"version":1,"waits":1,"pending":{"kind":"await","deadline":"2030-01-01T00:30:00Z","awaits":["charged"],"answered":"0"},"seen":"WdIL55Tn4qw"}', 1893457800000000);
INSERT INTO sagabus_keys VALUES (X'0b6d734748914d5c60a65c96c37c4d76', 'main', 'invoice', 'ref', 'ref-1', 551902299253086671, 'live', X'01a2e19c9ef87e89915d0c880cc51c67', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'1e1fb76e6022aaddcee5f2f7c1c09f7a', 'main', 'invoice', 'id', 'счёт-1', 2368972470345510413, 'live', X'01a2e19c9ef87e89915d0c880cc51c67', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'227ceae6f3b3d3d62074a30826b9d8d5', 'main', 'invoice', 'ref', 'ref-never', 8027656502893032953, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES (X'949acdce26cc3467feeb5d1ed2db8ebd', 'main', 'invoice', 'ref', 'ref-closed', 8763340459236871633, 'closed', X'01a2e19c9ef87f078a0244de1da865f2', 1893456000000000, '', '01a2e19c-9efc-76b6-a89a-7cae868ad6fe', 0);
INSERT INTO sagabus_keys VALUES (X'c41cf1e412bc65525ec16d29a851a7b2', 'main', 'booking', 'id', 'ignored', 7125976580097922299, 'live', X'01a2e19c9ef87aedab77f21fd32a1973', 0, '', '', 0);
INSERT INTO sagabus_keys VALUES (X'cf32f5e58e110f1f0a7172694bc92a05', 'main', 'invoice', 'ref', 'ref-2', 4224747726823139159, 'free', NULL, 0, '', '', 1894064400000000);
INSERT INTO sagabus_keys VALUES (X'd76921637230980200bfcb4eccdfbbf0', 'main', 'invoice', 'id', 'closed', 5391374994221231803, 'closed', X'01a2e19c9ef87f078a0244de1da865f2', 1893456000000000, '', '01a2e19c-9efc-76b6-a89a-7cae868ad6fe', 0);
INSERT INTO sagabus_keys VALUES (X'e0bbdff2c279ba0841f982f62c4198fa', 'main', 'booking', 'id', 'answered', 4875445925015469971, 'live', X'01a2e19c9ef87f2cb7135e3b529bf684', 0, '', '', 0);
INSERT INTO sagabus_lines VALUES (X'0b6d734748914d5c60a65c96c37c4d76', 2097151, X'01a2e19c9efd7922966fe06ee31f2651');
INSERT INTO sagabus_outbox VALUES (X'01a2e19c9ef87ba6ae9ee06cb3b2c5a0', 'main', 1893456000818044, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', X'01a2e19c9ef87aedab77f21fd32a1973', X'13726273322d72657475726e2d61646472657373046d61696e0c726273322d636f72722d69642430316132653139632d396566382d373534662d396432662d3066633236376237626363300d726273322d636f72722d73657101310d726273322d6d73672d74797065066368617267650b726273322d696e74656e74037032700d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a303013726273322d73656e6465722d61646472657373046d61696e0b726273322d6d73672d69645630316132653139632d396566382d376165642d616237372d6632316664333261313937333a66353461646564373a30316132653139632d396566382d376261362d616539652d6530366362336232633561303a312e3011726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d38', X'7b224944223a2269676e6f726564227d');
INSERT INTO sagabus_outbox VALUES (X'01a2e19c9ef97007b28f77c1c0991da1', 'main', 1893456000995283, 1893456000000000, 1, 'payments', '', 1, 'refused by the transport: queue "payments" does not exist; start or declare its endpoint', X'01a2e19c9ef87f2cb7135e3b529bf684', X'13726273322d73656e6465722d61646472657373046d61696e13726273322d72657475726e2d61646472657373046d61696e0d726273322d6d73672d747970650663686172676511726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380d726273322d73656e7474696d6521323033302d30312d30315430303a30303a30302e303030303030302b30303a30300c726273322d636f72722d69642430316132653139632d396566382d373465342d383931642d3839373032373739363462310d726273322d636f72722d73657101310b726273322d6d73672d69645630316132653139632d396566382d376632632d623731332d3565336235323962663638343a66353461646564373a30316132653139632d396566392d373030372d623238662d3737633163303939316461313a312e300b726273322d696e74656e7403703270', X'7b224944223a22616e737765726564227d');
INSERT INTO sagabus_parked VALUES (X'01a2e19c9efd79068c81e25063f9c0d3', 'main', 1, 'dead', '', 1799081467644457, 1, X'971a6a82db0906b2d0e360bfb8b34944', 0, '', 0, 0, 1893456000000000, 0, 0, '01a2e19c-9efc-7684-bb38-715126eb2f24', 'payment', 'invoice', X'0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', X'01a2e19c9ef87e89915d0c880cc51c67', 'the payment''s account is unknown', 'the payment''s account is unknown', '', X'0b726273322d6d73672d69642430316132653139632d396566632d373638342d626233382d3731353132366562326632340d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363434343237302b30303a30300c726273322d636f72722d69642430316132653139632d396566632d373638342d626233382d3731353132366562326632340d726273322d636f72722d7365710130', X'7b22526566223a227265662d31222c22416d6f756e74223a3330302c2254726f75626c65223a226c617374696e67227d', 0, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e19c9efd7922966fe06ee31f2651', 'main', 1, 'retrying', '', 1799081467644458, 3, X'd27eab3a381006f63e960524f307d8a7', 0, '', 0, 1893456004514111, 1893456000000000, 0, 0, '01a2e19c-9efc-769a-b61b-2bdecae77065', 'payment', 'invoice', X'0b6d734748914d5c60a65c96c37c4d76', 'ref', 'ref-1', X'01a2e19c9ef87e89915d0c880cc51c67', 'the bank is away', 'the bank is away', '', X'11726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363434343332302b30303a30300c726273322d636f72722d69642430316132653139632d396566632d373639612d623631622d3262646563616537373036350d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653139632d396566632d373639612d623631622d3262646563616537373036350d726273322d6d73672d74797065077061796d656e74', X'7b22526566223a227265662d31222c22416d6f756e74223a32302c2254726f75626c65223a2270617373696e67227d', 2097151, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e19c9f00757e96c6b869b7d4798a', 'main', 1, 'late', '', 1799081467648115, 0, X'5e7ba56ee1eb1d41acc4019dd07550eb', 0, 'invoice', 0, 0, 1893456000000000, 0, 1894060800000000, '01a2e19c-9f00-7197-b6b0-e4ad1fb329cc', 'payment', 'invoice', X'949acdce26cc3467feeb5d1ed2db8ebd', 'ref', 'ref-closed', X'01a2e19c9ef87f078a0244de1da865f2', 'its key is closed', 'ref "ref-closed" of saga invoice was closed at 2030-01-01T00:00:00Z', '', X'0b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363438313034302b30303a30300c726273322d636f72722d69642430316132653139632d396630302d373139372d623662302d6534616431666233323963630d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653139632d396630302d373139372d623662302d6534616431666233323963630d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d38', X'7b22526566223a227265662d636c6f736564222c22416d6f756e74223a302c2254726f75626c65223a22227d', 0, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e19c9f007648a000f0d07fa60fe0', 'main', 1, 'held', '', 1799081467648112, 0, X'994d2fdaaf5f6fd6bbad34c9f3a8dc1c', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e19c-9f00-70b9-9f5d-a1148c7417cb', 'payment', 'invoice', X'cf32f5e58e110f1f0a7172694bc92a05', 'ref', 'ref-2', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-2", and this message cannot start one', '', X'0d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653139632d396630302d373062392d396635642d6131313438633734313763620d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363438303436302b30303a30300c726273322d636f72722d69642430316132653139632d396630302d373062392d396635642d613131343863373431376362', X'7b22526566223a227265662d32222c22416d6f756e74223a352c2254726f75626c65223a22227d', 3145726, NULL, 0, '', NULL, 0, 0);
INSERT INTO sagabus_parked VALUES (X'01a2e19c9f007678a74cfbd3357c46e2', 'main', 1, 'held', '', 1799081467648114, 0, X'3a70e07078b64142437fcfa496a7b451', 0, 'invoice', 0, 0, 1893456000000000, 1893459600000000, 0, '01a2e19c-9f00-714b-96d7-03e609ff1bdb', 'payment', 'invoice', X'227ceae6f3b3d3d62074a30826b9d8d5', 'ref', 'ref-never', NULL, 'no instance has its key yet', 'saga invoice has no instance with ref "ref-never", and this message cannot start one', '', X'0b726273322d6d73672d69642430316132653139632d396630302d373134622d393664372d3033653630396666316264620d726273322d6d73672d74797065077061796d656e7411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e74037032700d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363438303834302b30303a30300c726273322d636f72722d69642430316132653139632d396630302d373134622d393664372d3033653630396666316264620d726273322d636f72722d7365710130', X'7b22526566223a227265662d6e65766572222c22416d6f756e74223a302c2254726f75626c65223a22227d', 3145727, NULL, 0, '', NULL, 0, 0);
DELETE FROM sagabus_positions;
INSERT INTO sagabus_positions VALUES (2097153);
INSERT INTO sagabus_queued VALUES (X'01a2e19c9f047c3cbf9595ca946f7c6b', 'archive', 1893456000000000, 0, NULL, 0, 251, X'0d726273322d73656e7474696d6521323032372d30312d30345431363a35313a30372e363532363439302b30303a30300c726273322d636f72722d69642430316132653139632d396630342d373966322d393337362d6462616166323265383162620d726273322d636f72722d73657101300b726273322d6d73672d69642430316132653139632d396630342d373966322d393337362d6462616166323265383162620d726273322d6d73672d7479706507736574746c656411726273322d636f6e74656e742d747970651e6170706c69636174696f6e2f6a736f6e3b636861727365743d7574662d380b726273322d696e74656e7403707562', X'7b224944223a22717565756564227d');
INSERT INTO sagabus_queues VALUES (X'5ab01053716ef5fc4ed61d292400bab6', 'archive');
INSERT INTO sagabus_subscriptions VALUES (X'b11536cc07b5dcf446bbd61da0ac101b', 'archive', 'settled');
