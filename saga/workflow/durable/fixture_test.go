package durable_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type job struct {
	ID    string
	Items []int
	Notes []string
}

type (
	run  = workflow.Run[job]
	step = workflow.Step[job]
	part = durable.Part[job]

	begin struct {
		ID    string
		Items int
	}
	abort   struct{ ID string }
	request struct{ At string }
	yes     struct{ Text string } // only ever a reply
	no      struct{ Text string } // likewise
	event   struct {
		ID   string
		For  int
		Text string
	}
	report struct {
		ID    string
		Notes []string
	}
)

func (begin) MessageName() string   { return "begin" }
func (abort) MessageName() string   { return "abort" }
func (request) MessageName() string { return "request" }
func (yes) MessageName() string     { return "yes" }
func (no) MessageName() string      { return "no" }
func (event) MessageName() string   { return "event" }
func (report) MessageName() string  { return "report" }

const service = "service"

var (
	jobID  = correlation.NewKey("job-id", func(j *job) *string { return &j.ID })
	events = durable.Receives(correlation.By(jobID, func(m event) string { return m.ID }))
)

func defineParts(parts ...part) *durable.Definition[job] {
	return durable.Define("job", append(parts,
		durable.StartedBy(correlation.By(jobID, func(m begin) string { return m.ID }), func(j *job, m begin) { j.Items = make([]int, m.Items) }),
		durable.CancelledBy(correlation.By(jobID, func(m abort) string { return m.ID })),
	)...)
}

// version ends the steps with a report of the notes.
func version(number int, steps ...step) part {
	return durable.Version(number, append(steps, durable.Publish("report", func(r *run) report { return report{r.State.ID, r.State.Notes} }))...)
}

func define(steps ...step) *durable.Definition[job] { return defineParts(version(1, steps...)) }

func items(r *run) []int { return r.State.Items }

func write(r *run, text string) error {
	r.State.Notes = append(r.State.Notes, text)
	return nil
}

func note(name string) *workflow.Action[job] {
	return workflow.Do(name, func(_ context.Context, r *run) error { return write(r, r.Occurrence()) })
}

func send(name string) *durable.Sending[job] {
	return durable.Send(name, service, func(r *run) request { return request{r.Occurrence()} })
}

func onYes() *durable.Handling[job, yes] {
	return durable.On(func(r *run, m yes) error { return write(r, m.Text) })
}

func onNo() *durable.Handling[job, no] {
	return durable.On(func(_ *run, m no) error { return workflow.Fail(m.Text) })
}

func ask(name string) *durable.Wait[job] { return send(name).Await(onYes(), onNo()) }

func onEvent() *durable.Handling[job, event] {
	return durable.On(func(r *run, m event) error { return write(r, m.Text) })
}

func onEventFor(loop string) *durable.Handling[job, event] {
	return onEvent().Match(func(r *run) string { return strconv.Itoa(r.Index(loop)) }, func(m event) string { return strconv.Itoa(m.For) })
}

// An outside is the world beyond the bus. It notes each call, and fails those that it is told to.
type outside struct {
	mu          sync.Mutex // guards all
	calls, keys []string
	faults      map[string]func(context.Context) error // by occurrence
}

func (o *outside) call(name string) *durable.Calling[job] {
	return durable.Call(name, func(ctx context.Context, r *run, key string) error {
		o.mu.Lock()
		o.calls, o.keys = append(o.calls, r.Occurrence()), append(o.keys, key)
		fault := o.faults[r.Occurrence()]
		o.mu.Unlock()
		if r.State.Notes = append(r.State.Notes, r.Occurrence()); fault != nil {
			return fault(ctx)
		}
		return ctx.Err()
	})
}

func (o *outside) set(occurrence string, fault func(context.Context) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.faults == nil {
		o.faults = map[string]func(context.Context) error{}
	}
	o.faults[occurrence] = fault
}

func (o *outside) seen() (calls, keys []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.calls), slices.Clone(o.keys)
}

func (o *outside) want(t *testing.T, want ...string) {
	t.Helper()
	calls, _ := o.seen()
	rig.Equal(t, "calls", calls, want)
}

func down(context.Context) error    { return errors.New("no route") }
func refused(context.Context) error { return handler.Permanent(errors.New("refused")) }

// A world is a rig's, with one workflow deployed.
type world struct {
	*rig.World
	t    *testing.T
	node *rig.Node
	flow *durable.Definition[job]
}

func each(t *testing.T, test func(t *testing.T, w *world)) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		rig.Must(t, w.Transport.Declare(t.Context(), service, nil))
		test(t, &world{World: w, t: t})
	})
}

// deploy runs a workflow in place of the one before.
func (w *world) deploy(flow *durable.Definition[job]) {
	if w.node != nil {
		rig.Must(w.t, w.node.Stop())
	}
	w.flow, w.node = flow, w.Start(handler.Config{}, flow)
	w.Settle()
}

// reply answers the latest request that the step with this occurrence has sent.
func (w *world) reply(at string, message handler.Message) {
	w.t.Helper()
	requests := w.requests(at)
	if len(requests) == 0 {
		w.t.Fatalf("step %s has sent no request; there are %v", at, rig.Sent[request](w.World))
	}
	w.replyTo(requests[len(requests)-1], message)
}

func (w *world) replyTo(request transport.Outgoing, message handler.Message) {
	w.Send(message, handler.WithHeader(transport.HeaderInReplyTo, request.ID()))
	w.Settle()
}

func (w *world) requests(at string) []transport.Outgoing {
	return slices.DeleteFunc(w.Wire("request"), func(m transport.Outgoing) bool { return string(m.Body) != fmt.Sprintf(`{"At":%q}`, at) })
}

func (w *world) instances() durable.Instances[job] { return w.flow.In(w.Store, rig.Queue) }

// at returns job "j", which must have this status at this step.
func (w *world) at(status workflow.Status, step string) *durable.Snapshot[job] {
	w.t.Helper()
	found, err := w.instances().Find(w.t.Context(), jobID.Is("j"))
	rig.Must(w.t, err)
	rig.Equal(w.t, "place", string(found.Status)+" "+found.Step, string(status)+" "+step)
	return found
}

func (w *world) ended(status string) {
	w.t.Helper()
	found, err := w.instances().Find(w.t.Context(), jobID.Is("j"))
	ended, ok := errors.AsType[*saga.EndedError](err)
	if !ok {
		w.t.Fatalf("the job has not ended: %+v, %v\n%s", found, err, w.Log())
	}
	rig.Equal(w.t, "ending", ended.Status, status)
}

func (w *world) completed(notes ...string) {
	w.t.Helper()
	w.ended("completed")
	rig.Equal(w.t, "notes", rig.One(w.t, rig.Sent[report](w.World)).Notes, notes)
}

func (w *world) parked(state string, want ...string) {
	w.t.Helper()
	var bodies []string
	for _, p := range w.Parked(state) {
		bodies = append(bodies, string(p.Body))
	}
	rig.Equal(w.t, state+" messages", bodies, want)
}

// retryDead does what an operator does with dead letters.
func (w *world) retryDead() {
	w.Exec("UPDATE {parked} SET state = 'retrying', due = 1, attempts = 0, revision = revision + 1 WHERE state = 'dead'")
	w.Advance(1)
}

// lateNotes is a late handler that publishes what it has been given.
func lateNotes[M handler.Message]() part {
	return durable.OnLate(func(_ context.Context, s *handler.Scope, m M, ended saga.Ending[job]) error {
		s.Publish(late{fmt.Sprintf("%v %s", m, ended.Status), s.IdempotencyKey("refund")})
		return nil
	})
}

type late struct{ Text, Key string }

func (late) MessageName() string { return "late" }

func (w *world) handledLate(want ...string) {
	w.t.Helper()
	var texts, keys []string
	for _, m := range rig.Sent[late](w.World) {
		texts, keys = append(texts, m.Text), append(keys, m.Key)
	}
	slices.Sort(texts)
	slices.Sort(keys)
	rig.Equal(w.t, "given to the late handler", texts, want)
	rig.Equal(w.t, "distinct idempotency keys", len(slices.Compact(keys)), len(want))
}
