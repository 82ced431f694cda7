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
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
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

// supervise starts the program again each time that it dies, until it has nothing left to run. It returns
// the number of deaths.
func (s *site) supervise(program string, most int) (deaths int) {
	s.t.Helper()
	hasFinished := func() bool {
		return s.deadLetters() > 0 && s.count("sagabus_parked WHERE state <> 'dead'") == 0 && s.count("sagabus_queued") == 0
	}
	for ; !hasFinished(); deaths++ {
		if deaths > most {
			s.t.Fatalf("the process has died %d times, and there are %d dead letters", deaths, s.deadLetters())
		}
		c := s.spawn(program)
		s.until("the process dies or has finished", func() bool {
			s.skipWait()
			return c.hasExited() || hasFinished()
		})
		if !c.hasExited() {
			c.terminate()
			break
		}
		s.endLeases()
	}
	return deaths
}

// skipWait moves the clock to when the next stored message is due, unless one is running.
func (s *site) skipWait() {
	var due int64
	rig.Must(s.t, s.db().Raw(`SELECT coalesce(min(due), 0) FROM sagabus_parked
		WHERE due > 0 AND NOT EXISTS (SELECT 1 FROM sagabus_parked WHERE owner IS NOT NULL)`).Scan(&due).Error)
	if due > 0 {
		s.clock.advance(max(time.UnixMicro(due).Sub(s.clock.now()), 0))
	}
}

// findKiller puts the killer among other messages, some of them for its own instance. It returns the dead
// letters, once the others have had their effect.
func findKiller(s *site, program string, killer transport.Outgoing, mostDeaths int) []store.Parked {
	s.send(deposits("a", 10, 5)...)
	s.sendRaw(killer)
	s.send(deposits("a", 10, 5)...)
	deaths := s.supervise(program, mostDeaths)
	if deaths < store.MaxDeaths {
		s.t.Errorf("the message was condemned after only %d deaths", deaths)
	}

	s.start(route{}, oneAttempt(), ledger{}.handlers()...)
	s.wantLedger(20)
	dead := s.parked()
	for _, p := range dead {
		rig.Equal(s.t, "a parked message", []string{p.State, string(p.Body)}, []string{store.Dead, string(killer.Body)})
		rig.Contains(s.t, p.Reason, "the process died")
	}
	return dead
}

// The first death finds the killer in no row, and is not counted.
func wantKillerFound(s *site, program string) {
	killer := s.encode(deposit{Account: "a0", Ref: poison})
	dead := rig.One(s.t, findKiller(s, program, killer, store.MaxDeaths+1))
	rig.Equal(s.t, "the dead letter's id", dead.MessageID, killer.ID())
}

// A message with no id that was stored and not acknowledged cannot be told from another that looks the
// same, so each death before the acknowledgement leaves a copy.
func wantKillerWithNoIDFound(s *site, program string) {
	killer := s.encode(deposit{Account: "a0", Ref: poison})
	delete(killer.Headers, transport.HeaderID)
	dead := findKiller(s, program, killer, 5*store.MaxDeaths)
	s.t.Logf("there are %d dead letters", len(dead))
}

func TestAMessageThatKillsItsHandlerIsDeadAndTheRestCompleteWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) { wantKillerFound(s, "killing handler") })
}

func TestAMessageWithNoIDThatKillsItsHandlerIsDeadAndTheRestComplete(t *testing.T) {
	t.Parallel()
	wantKillerWithNoIDFound(newSite(t, testenv.SQLitePath(t)), "killing handler")
}

func TestAMessageWithNoIDThatKillsItsDecoderIsDeadAndTheRestCompleteWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) { wantKillerWithNoIDFound(s, "killing decoder") })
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
	rig.Equal(t, "deaths", s.supervise("killing correlation", store.MaxDeaths), store.MaxDeaths)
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

func TestAnInnocentMessageSurvivesOneKillShortOfTheLimitWithOrWithoutABroker(t *testing.T) {
	onEachQueue(t, func(_ *testing.T, s *site) {
		s.send(deposits("a", 3, 3)...)
		for range store.MaxDeaths - 1 {
			c := s.spawn("stuck ledger")
			c.await("running", 3)
			c.kill()
			s.endLeases()
			s.clock.advance(time.Hour) // past any wait after a death
		}
		s.start(route{}, oneAttempt(), ledger{}.handlers()...)
		s.wantCleanLedger(3)
	})
}
