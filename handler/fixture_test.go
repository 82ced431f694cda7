package handler_test

import (
	"context"
	"errors"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	ping struct{ Text string }
	pong struct{ Text string }
)

func (ping) MessageName() string { return "ping" }
func (pong) MessageName() string { return "pong" }

var (
	errBoom = errors.New("boom")
	once    = handler.Config{Retry: handler.Retry{Attempts: 1}}
)

type pingFunc = func(ctx context.Context, s *handler.Scope, m ping) error

func echo(_ context.Context, s *handler.Scope, m ping) error {
	s.Publish(pong(m))
	return nil
}

func failing(err error) pingFunc {
	return func(context.Context, *handler.Scope, ping) error { return err }
}

type entry struct {
	Text string `gorm:"unique"`
}

func withLedger(t *testing.T, w *rig.World) {
	t.Helper()
	rig.Must(t, w.Store.DB().AutoMigrate(&entry{}))
}

func book(ctx context.Context, text string) error { return handler.DB(ctx).Create(&entry{text}).Error }
