package main

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
)

// prefilledQueue is the endpoint that owns the prefilled rows, so a run on them takes its name.
const prefilledQueue = "payoutload_prefilled"

// fillSQL makes payouts that began in the last day and wait for a week. Each has a key, a pending
// timeout and three inbox records. As in a real store, ids follow time and hashes are in no order.
const fillSQL = `
CREATE FUNCTION pg_temp.hash(text) RETURNS bytea IMMUTABLE LANGUAGE sql AS 'SELECT decode(md5($1), ''hex'')';
CREATE TEMPORARY TABLE cases AS
SELECT number, created, created + 7 * 86400000000 AS due,
	overlay(pg_temp.hash('instance' || n) PLACING substring(int8send(created / 1000) FROM 3) FROM 1) AS instance,
	overlay(pg_temp.hash('timeout' || n) PLACING substring(int8send(created / 1000) FROM 3) FROM 1) AS token
FROM generate_series(1, %[1]d) n,
	LATERAL (SELECT 'old-' || n AS number, (extract(epoch FROM now()) * 1000000)::bigint - 86400000000 / %[1]d * (%[1]d - n) AS created) c;

INSERT INTO sagabus_instances (id, endpoint, saga, revision, version, status, created, updated, meta, data)
SELECT instance, '%[2]s', 'payout', 1, 1, '', created, created,
	'{"keys":[{"name":"case-number","value":"' || number || '"}],"timeouts":[{"token":"' || encode(token, 'hex')::uuid ||
	'","type":"SagaDemo.Messages.VerifyComplete, SagaDemo.Messages","due":' || due || '}]}',
	'{"CaseNumber":"' || number || '","Amounts":true,"Taxes":false,"Method":false}'
FROM cases;

INSERT INTO sagabus_keys (id, endpoint, saga, name, value, revision, state, instance, ended, outcome, message_id, expires)
SELECT pg_temp.hash('key' || number), '%[2]s', 'payout', 'case-number', number, 1, 'live', instance, 0, '', '', 0 FROM cases;

INSERT INTO sagabus_outbox (id, endpoint, due, created, scheduled, queue, topic, refusals, refusal, body)
SELECT token, '%[2]s', due, created, due, '%[2]s', '', 0, '', '{}' FROM cases;

INSERT INTO sagabus_inbox (id, expires)
SELECT pg_temp.hash(event || number), due FROM cases, unnest(ARRAY['a', 't', 'p']) event;`

// prefilled returns the name of a template database with so many live instances, and makes it if need be.
func prefilled(ctx context.Context, server string, instances int) (name string, err error) {
	name = fmt.Sprintf("%s_%d", prefilledQueue, instances)
	catalog := &database{address: server, remove: func() {}}
	if err := catalog.open(postgres.Open); err != nil {
		return "", err
	}
	defer catalog.disconnect()
	var found int64
	if err := catalog.Table("pg_database").Where("datname = ?", name).Count(&found).Error; err != nil || found > 0 {
		return name, err
	}

	// It gets its name only once it is whole.
	d, err := createPostgres(ctx, server, name+"_partial", "")
	if err != nil {
		return "", err
	}
	defer d.drop()
	if err := persistence.Migrate(ctx, d.DB, persistence.Config{}); err != nil {
		return "", err
	}
	d.disconnect()
	for _, statement := range []string{fmt.Sprintf(fillSQL, instances, prefilledQueue), "VACUUM (FREEZE, ANALYZE)"} {
		if err := execute(ctx, d.address, statement); err != nil {
			return "", err
		}
	}
	return name, execute(ctx, server, "ALTER DATABASE "+name+"_partial RENAME TO "+name)
}
