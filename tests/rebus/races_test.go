package rebus_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
)

func TestOfTwoRacingUpdatesTheLoserRunsAgainAndSendsOnce(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		meet := c.meeting()
		c.rivals(saga.Define("cases", opens, handles(func(s instance, m Noted) {
			meet()
			note(s, m.Text)
			s.Publish(Done{strconv.Itoa(len(s.Data.Notes))})
		})))
		c.send(Opened{Case: "a"})
		c.settle()
		c.send(Noted{"a", "x"})
		c.send(Noted{"a", "y"})
		c.settle()
		equal(t, slices.Sorted(slices.Values(c.find("a").Notes)), []string{"x", "y"})
		equal(t, c.bodies(Done{}), []string{`{"Text":"1"}`, `{"Text":"2"}`})
		c.blameless()
	})
}

func TestOfTwoRacingInitiatorsTheLoserJoinsTheWinner(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		meet := c.meeting()
		c.rivals(saga.Define("cases", starts(func(s instance, _ Opened) {
			meet()
			note(s, fmt.Sprint(s.IsNew()))
		})))
		c.send(Opened{Case: "a"})
		c.send(Opened{Case: "a"})
		c.settle()
		equal(t, c.find("a").Notes, []string{"true", "false"})
		c.blameless()
	})
}

func TestCompletingFromAStaleRevisionLosesNoUpdate(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		loaded, updated := make(chan struct{}, 2), make(chan struct{})
		definition := saga.Define("cases", opens, notes, handles(func(s instance, _ Ended) {
			loaded <- struct{}{}
			c.await(updated)
			s.Publish(Done{fmt.Sprint(s.Data.Notes)})
			s.MarkAsComplete()
		}))
		c.start(handler.Config{Prefetch: 1}, definition)
		c.send(Opened{Case: "a"})
		c.send(Ended{"a"})
		c.await(loaded)
		committed := make(chan struct{})
		c.start(handler.Config{Queue: "watcher"}, plain(func(*handler.Scope, Answer) { close(committed) }))
		c.start(handler.Config{}, definition, plain(func(s *handler.Scope, _ Noted) { s.Publish(Answer{}) }))
		c.send(Noted{"a", "x"})
		c.await(committed)
		close(updated)
		c.settle()
		equal(t, c.bodies(Done{}), []string{`{"Text":"[x]"}`})
		c.blameless()
	})
}

func TestOneIDOnTwoNodesAtOnceCommitsOnce(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		meet := c.meeting()
		c.rivals(handler.Handle(func(ctx context.Context, s *handler.Scope, _ Ask) error {
			meet()
			s.Publish(Done{})
			return write(ctx, "paid")
		}))
		c.send(Ask{}, handler.WithID("m-1"))
		c.send(Ask{}, handler.WithID("m-1"))
		c.settle()
		equal(t, lines(t, c.store.DB()), []string{"paid"})
		equal(t, len(c.bodies(Done{})), 1)
		equal(t, c.stats().Duplicates, 1)
		c.blameless()
	})
}

func TestTwoCompletingMessagesAtOnceCompleteOnce(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		meet := c.meeting()
		c.rivals(saga.Define("cases", opens, saga.HandledBy(byCase[OfCase](), func(ctx context.Context, s instance, m OfCase) error {
			meet()
			s.Publish(Done{m.MessageName()})
			s.MarkAsComplete()
			return write(ctx, m.MessageName())
		}, handler.For(Noted{}, Ended{}))))
		c.send(Opened{Case: "a"})
		c.settle()
		c.send(Noted{Case: "a"})
		c.send(Ended{"a"})
		c.settle()
		written := lines(t, c.store.DB())
		equal(t, len(written), 1)
		equal(t, c.bodies(Done{}), []string{`{"Text":"` + written[0] + `"}`})
		equal(t, c.stats().Late, 1)
		c.blameless()
	})
}

func TestThreeEventsInAnyOrderOnThreeNodesGiveOneOutcome(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		definition := saga.Define("cases", starts(func(s instance, m Noted) {
			if note(s, m.Text); len(s.Data.Notes) == 3 {
				s.Publish(Done{s.Data.ID})
				s.MarkAsComplete()
			}
		}))
		for range 3 {
			c.start(handler.Config{Prefetch: 8}, definition)
		}
		random := rand.New(rand.NewPCG(1, 2))
		var want []string
		for i := range 150 {
			id := fmt.Sprintf("%03d", i)
			want = append(want, `{"Text":"`+id+`"}`)
			for _, event := range random.Perm(3) {
				c.send(Noted{id, strconv.Itoa(event)})
			}
		}
		c.settle()
		equal(t, c.bodies(Done{}), want)
		equal(t, c.stats().Handled, 450)
		c.blameless()
	})
}

func TestABusyInstanceLosesNothingAndHoldsUpNoOther(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		otherMoved := make(chan struct{}, 100)
		moved := make(chan struct{})
		definition := saga.Define("cases", starts(func(s instance, m Noted) {
			if note(s, "+"); m.Case == "other" {
				otherMoved <- struct{}{}
			} else if len(s.Data.Notes) == 990 {
				c.await(moved)
			}
		}))
		for range 3 {
			c.start(handler.Config{Concurrency: 32, Prefetch: 100}, definition)
		}
		for range 1000 {
			c.send(Noted{Case: "busy"})
		}
		c.send(Noted{Case: "other"})
		c.await(otherMoved)
		close(moved)
		c.settle()
		equal(t, len(c.find("busy").Notes), 1000)
		equal(t, len(c.find("other").Notes), 1)
		c.blameless()
	})
}

func TestInOneProcessAnInstanceSeesItsMessagesInQueueOrderByAnyKey(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		c.start(handler.Config{}, cases)
		c.send(Opened{"a", "r"})
		c.settle()
		var want []string
		for i := range 100 {
			want = append(want, fmt.Sprint("id", i), fmt.Sprint("ref", i))
			c.send(Noted{"a", fmt.Sprint("id", i)})
			c.send(Referred{"r", fmt.Sprint("ref", i)})
		}
		c.settle()
		equal(t, c.find("a").Notes, want)
		equal(t, c.stats().Conflicts, 0)
	})
}

func TestARequestLeavesOnlyAfterItsCommitSoEveryReplyFindsItsSaga(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		recorded, release := make(chan struct{}, 10), make(chan struct{})
		responder := c.start(handler.Config{Queue: "responder"}, answers)
		c.start(handler.Config{}, saga.Define("cases",
			saga.InitiatedBy(byCase[Opened](), func(_ context.Context, s instance, m Opened) error {
				s.Send("responder", Ask{m.Case})
				recorded <- struct{}{}
				if c.await(release); m.Case == "fails" {
					return handler.Permanent(errBroken)
				}
				return nil
			}),
			saga.OnReply(step(func(s instance, m Answer) { note(s, m.Text) }))))
		for _, id := range []string{"a", "b", "fails"} {
			c.send(Opened{Case: id})
			c.await(recorded)
		}
		_, err := responder.engine.Settle(c.ctx)
		must(t, err)
		equal(t, len(c.bodies(Ask{})), 0)
		close(release)
		c.settle()
		equal(t, c.bodies(Ask{}), []string{`{"Text":"a"}`, `{"Text":"b"}`})
		equal(t, [][]string{c.find("a").Notes, c.find("b").Notes}, [][]string{{"a"}, {"b"}})
	})
}
