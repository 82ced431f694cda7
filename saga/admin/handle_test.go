package admin_test

import (
	"strings"
	"testing"
	"time"

	"gorm.io/gorm/schema"

	"github.com/sagabus/sagabus/internal/testkit/opsload"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestTheApplicationsNamingChangesNoReport(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		ctx := t.Context()
		config := persistence.Config{Prefix: "MyBus_", Clock: new(storetest.Clock).Now}
		if strings.HasPrefix(address, "postgres://") {
			config.Schema = "Messaging"
		}
		plain := must(persistence.New(ctx, storetest.OpenDB(t, address), config))
		rig.Must(t, opsload.Fill(ctx, plain, opsload.Size{Instances: 200, DeadLetters: 20}))
		db := storetest.OpenDB(t, address)
		db.NamingStrategy = schema.NamingStrategy{TablePrefix: "app_", NoLowerCase: true}
		renamed := admin.New(must(persistence.New(ctx, db.Where("tenant = ?", 7), config)))

		refused := must(renamed.Refused(ctx, "", admin.Paging{})).Items
		rig.Must(t, renamed.Resend(ctx, ada, refused[0].ID, "books"))
		rig.Must(t, renamed.DiscardOutgoing(ctx, ada, refused[1].ID))
		discarded := must(renamed.DiscardAll(ctx, ada, must(renamed.Select(ctx, admin.MessageFilter{Endpoint: "payouts"})), admin.Bulk{}))
		if discarded.Done == 0 || discarded.Skipped > 0 {
			t.Fatalf("got %+v", discarded)
		}

		for name, report := range map[string]func(*admin.Client) any{
			"status":    func(c *admin.Client) any { return must(c.Status(ctx)) },
			"names":     func(c *admin.Client) any { return must(c.Names(ctx)) },
			"instances": func(c *admin.Client) any { return must(c.Instances(ctx, admin.InstanceFilter{}, admin.Paging{})) },
			"messages":  func(c *admin.Client) any { return must(c.Messages(ctx, admin.MessageFilter{}, admin.Paging{Limit: 2})) },
			"causes":    func(c *admin.Client) any { return must(c.Causes(ctx, admin.MessageFilter{})) },
			"refused":   func(c *admin.Client) any { return must(c.Refused(ctx, "", admin.Paging{})) },
			"activity":  func(c *admin.Client) any { return must(c.Activity(ctx, "", time.Hour)) },
			"actions":   func(c *admin.Client) any { return must(c.Actions(ctx, discarded.ActionID, admin.Paging{})) },
			"find":      func(c *admin.Client) any { return must(c.Find(ctx, "100")) },
		} {
			rig.Equal(t, name, report(renamed), report(admin.New(plain)))
		}
	})
}
