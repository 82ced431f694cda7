package saga_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
)

// A watcher is an application's GORM plugin and logger.
type watcher struct {
	logger.Interface
	mu           sync.Mutex
	seen, logged []string
}

func (w *watcher) Trace(_ context.Context, _ time.Time, statement func() (string, int64), _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text, _ := statement()
	w.logged = append(w.logged, text)
}

func (w *watcher) see(verb string) func(*gorm.DB) {
	return func(db *gorm.DB) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if db.Statement.Table == "sagabus_instances" {
			w.seen = append(w.seen, fmt.Sprint(verb, " ", db.Statement.Schema.Name, " ", db.RowsAffected))
		}
	}
}

func TestSagaDataIsLoadedSavedAndDeletedThroughGORM(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		own, watch := storetest.Open(t, w.Address, w.Clock), &watcher{Interface: logger.Discard}
		db := own.DB()
		db.Logger = watch
		rig.Must(t, db.Callback().Query().After("gorm:query").Register("watch", watch.see("load")))
		rig.Must(t, db.Callback().Create().After("gorm:create").Register("watch", watch.see("save")))
		rig.Must(t, db.Callback().Delete().After("gorm:delete").Register("watch", watch.see("delete")))

		node := w.Start(handler.Config{Store: own}, script{"end": complete}.saga())
		for _, m := range []handler.Message{open{"a", "secret"}, post{"a", "more"}, post{"a", "end"}} {
			w.Deliver(m)
		}
		rig.Must(t, node.Stop())
		rig.Equal(t, "statements", slices.Clone(watch.seen), list("save Instance 1", "load Instance 1", "save Instance 1", "load Instance 1", "delete Instance 1"))
		rig.Equal(t, "logged", watch.logged, nil)
	})
}
