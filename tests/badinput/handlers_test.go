package badinput

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// A misdeed is what a handler does with one message, and the cause that its dead letter must name.
type misdeed struct {
	name, cause string
	do          func(context.Context, instance) error
}

// eachFails gives each misdeed a message among good ones, and requires it to die with no effect.
func eachFails(t *testing.T, w *rig.World, config handler.Config, misdeeds []misdeed) {
	t.Helper()
	var messages []transport.Message
	byID := map[string]misdeed{}
	for _, m := range misdeeds {
		messages, byID[m.name] = append(messages, message(m.name, sound)), m
	}
	handlers := accounts(func(ctx context.Context, s instance, _ deposit) error { return byID[s.Envelope().ID()].do(ctx, s) })
	rig.Equal(t, "failed messages that had an effect", amongGood(t, w, config, handlers, messages...), []receipt{})
	dead := w.Parked(store.Dead)
	if len(dead) != len(misdeeds) {
		t.Fatalf("%d dead letters, want %d", len(dead), len(misdeeds))
	}
	for i, m := range misdeeds {
		isDead(t, m.name, dead[i], messages[i], m.cause)
	}
	rig.Equal(t, "left in the outbox", w.Count("{outbox}"), 0)
	rig.Equal(t, "the log is short", len(w.Log()) < 3000*len(misdeeds), true)
}

func returning(err error) func(context.Context, instance) error {
	return func(context.Context, instance) error { return err }
}

func doing(do func(instance)) func(context.Context, instance) error {
	return func(_ context.Context, s instance) error {
		do(s)
		return nil
	}
}

func TestAnyErrorParksItsMessageOnce(t *testing.T) {
	var nilPointer *fs.PathError
	rig.Each(t, func(t *testing.T, w *rig.World) {
		eachFails(t, w, once, []misdeed{
			{"a megabyte", "boom boom", returning(errors.New(strings.Repeat("boom ", 1<<20/5)))},
			{"binary", "boom", returning(errors.New("boom" + strings.Repeat("\x00\xff", 1<<19)))},
			{"a huge panic", "panic: boom", doing(func(instance) { panic(strings.Repeat("boom ", 1<<20/5)) })},
			{"a nil pointer as the error", "*fs.PathError", returning(nilPointer)},
			{"a wrapped nil pointer", "*fmt.wrapError", returning(fmt.Errorf("pay: %w", nilPointer))},
		})
	})
}

func TestWhatIsPastALimitIsRefusedBeforeTheCommitAndNotRetried(t *testing.T) {
	tooDeep := []byte(nested(jsonx.MaxDepth))
	rig.Each(t, func(t *testing.T, w *rig.World) {
		eachFails(t, w, handler.Config{}, []misdeed{
			{"large data", "over the limit of 8 MiB", doing(func(s instance) { s.Data.Memo = secret + strings.Repeat("x", saga.MaxDataSize) })},
			{"deep data", "nested more than 10000", doing(func(s instance) { s.Data.Extra = append(s.Data.Extra, tooDeep) })},
			{"broken data", "JSON is broken", doing(func(s instance) { s.Data.Extra = append(s.Data.Extra, []byte(secret)) })},
			{"a long key", "over the limit of 1024", doing(func(s instance) { s.Data.ID = strings.Repeat(secret, 200) })},
			{"NUL in a key", "holds a NUL", doing(func(s instance) { s.Data.ID = secret + "\x00" })},
			{"a large message", "over the limit of 8 MiB", doing(func(s instance) {
				s.SendLocal(deposit{Memo: secret + strings.Repeat("x", transport.MaxBodySize)})
			})},
			{"a deep message", "nested more than 10000", doing(func(s instance) { s.SendLocal(deposit{Extra: tooDeep}) })},
			{"large headers", "over the limit of 64 KiB", doing(func(s instance) {
				s.Publish(receipt{}, handler.WithHeader("padding", strings.Repeat(secret, 10_000)))
			})},
			{"a long id", "over the limit of 255", doing(func(s instance) { s.Publish(receipt{}, handler.WithID(strings.Repeat(secret, 40))) })},
			{"NUL in a queue", "printable text", doing(func(s instance) { s.Send("a\x00b", receipt{}) })},
		})
	})
}

func TestAMessageAndDataJustWithinTheLimitsAreKept(t *testing.T) {
	memo, extra := strings.Repeat("x", transport.MaxBodySize-3*jsonx.MaxDepth), nested(jsonx.MaxDepth-2)
	body := fmt.Sprintf(`{"Account":"large","Amount":7,"Memo":%q,"Extra":%s}`, memo, extra)
	body += strings.Repeat(" ", transport.MaxBodySize-len(body))
	rig.Each(t, func(t *testing.T, w *rig.World) {
		rig.Equal(t, "handled", amongGood(t, w, once, accounts(nil), message("large", body)), []receipt{{"large", odd}})
		found, err := accounts(nil).In(w.Store, rig.Queue).Find(t.Context(), accountID.Is("large"))
		rig.Must(t, err)
		rig.Equal(t, "the data is whole", found.Data.Memo == memo && string(rig.One(t, found.Data.Extra)) == extra, true)
	})
}
