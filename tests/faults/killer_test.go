package faults

import (
	"bytes"
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

const poison = "poison"

// die ends the process as the kernel does one that is out of memory.
func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// linger keeps innocent messages in flight when the process dies.
func linger(context.Context, *handler.Scope, deposit) error {
	time.Sleep(20 * time.Millisecond)
	return nil
}

func killingHandler(*handler.Config) []handler.Handler {
	return ledger{handling: func(ctx context.Context, s *handler.Scope, m deposit) error {
		if m.Ref == poison {
			die()
		}
		return linger(ctx, s, m)
	}}.handlers()
}

func killingRetry(config *handler.Config) []handler.Handler {
	config.Retry = handler.Retry{Immediate: -1, Delay: time.Millisecond}
	return ledger{handling: func(ctx context.Context, s *handler.Scope, m deposit) error {
		if m.Ref != poison {
			return linger(ctx, s, m)
		}
		if s.Envelope().Attempt > 1 {
			die()
		}
		return errors.New("not yet")
	}}.handlers()
}

func killingCorrelation(*handler.Config) []handler.Handler {
	return ledger{handling: linger, correlating: func(m deposit) {
		if m.Ref == poison {
			die()
		}
	}}.handlers()
}

type killingCodec struct{ handler.JSON }

func (c *killingCodec) Unmarshal(contentType string, body []byte, into handler.Message) error {
	if bytes.Contains(body, []byte(poison)) {
		die()
	}
	return c.JSON.Unmarshal(contentType, body, into)
}

func killingDecoder(config *handler.Config) []handler.Handler {
	config.Codec = new(killingCodec)
	return ledger{handling: linger}.handlers()
}

// supervise starts the program again each time that it dies, until there is a dead letter.
func (s *site) supervise(program string) {
	s.t.Helper()
	const mostDeaths = 10
	for deaths := 0; deaths <= mostDeaths; deaths++ {
		s.endLeases()
		c := s.spawn(program)
		s.until("the process dies or gives the message up", func() bool {
			return c.hasExited() || s.count("sagabus_parked WHERE state = 'dead'") > 0
		})
		if !c.hasExited() {
			c.terminate()
			if deaths < 3 {
				s.t.Errorf("the message was condemned after only %d deaths", deaths)
			}
			return
		}
	}
	s.t.Fatalf("the process has died over %d times, and the message is no dead letter", mostDeaths)
}

// wantKillerFound puts the killer among other messages, some of them for its own instance.
func wantKillerFound(s *site, program string) {
	killer := s.encode(deposit{Account: "a0", Ref: poison})
	s.send(deposits("a", 10, 5)...)
	s.sendRaw(killer)
	s.send(deposits("a", 10, 5)...)
	s.supervise(program)

	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.wantLedger(20)
	dead := rig.One(s.t, s.parked())
	rig.Equal(s.t, "the dead letter", []string{dead.State, dead.MessageID, string(dead.Body)}, []string{"dead", killer.ID(), string(killer.Body)})
	rig.Contains(s.t, dead.Reason, "the process died")
}

func TestAMessageThatKillsItsHandlerIsDeadAndTheRestCompleteWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) { wantKillerFound(s, "killing handler") })
}

func TestAMessageThatKillsItsCorrelationIsDeadAndTheRestCompleteOnABroker(t *testing.T) {
	t.Parallel()
	wantKillerFound(newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t)), "killing correlation")
}

func TestAMessageThatKillsItsDecoderIsDeadAndTheRestComplete(t *testing.T) {
	t.Parallel()
	wantKillerFound(newSite(t, testenv.SQLitePath(t)), "killing decoder")
}

func TestARetryThatKillsItsHandlerIsDeadAndTheRestComplete(t *testing.T) {
	t.Parallel()
	wantKillerFound(newSite(t, testenv.PostgresURL(t)), "killing retry")
}

func TestAStoredMessageThatKillsTheNextBuildsCorrelationIsDead(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t))
	old := s.start(route{}, handler.Config{})
	s.send(deposit{Account: "a", Ref: poison})
	s.until("it waits for another build", func() bool { return old.Stats().Postponed > 0 })
	rig.Must(t, old.stop())
	s.supervise("killing correlation")
	rig.Contains(t, s.awaitDeadLetter().Reason, "the process died")
}

// stuckLedger finishes no deposit.
func stuckLedger(*handler.Config) []handler.Handler {
	return ledger{handling: func(ctx context.Context, _ *handler.Scope, m deposit) error {
		say("running", m.Ref)
		<-ctx.Done()
		return ctx.Err()
	}}.handlers()
}

func TestAnInnocentMessageSurvivesFiveKillsWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) {
		s.send(deposits("a", 3, 3)...)
		for range 5 {
			c := s.spawn("stuck ledger")
			c.await("running", 1)
			c.kill()
			s.endLeases()
		}
		s.start(route{}, oneAttempt(), ledger{}.handlers()...)
		s.wantCleanLedger(3)
	})
}
