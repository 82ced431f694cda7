package simulation

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
)

// An Order tells handlers what to do, and how to go wrong.
type Order struct {
	ID, Account, Ref string
	Kind             kind
	After            time.Duration // of an alarm
	Writes           bool          // its handlers also write to the ledger table
	Failures         int           // how many attempts fail, after all their work
	Panics           bool
	Slow             bool      // its first run outlasts the engine's patience
	NotBefore        time.Time // until then it steps aside, after all its work
}

type kind string

const (
	open   kind = "open"   // starts an account
	credit kind = "credit" // goes to an account, a tally and a plain handler
	pay    kind = "pay"    // finds the account by its second key, and has a late handler
	note   kind = "note"   // goes to a plain handler alone
	relink kind = "relink" // changes the second key, perhaps to one that is taken
	arm    kind = "arm"    // sets or moves the alarm
	disarm kind = "disarm"
	ring   kind = "ring" // the alarm, with the ID of the order that set it
	finish kind = "finish"
	shut   kind = "shut" // closes the keys for good
)

type (
	opening   Order
	crediting Order
	paying    Order
	noting    Order
	command   Order
	alarm     struct {
		Order
		Due time.Time
	}
)

func (opening) MessageName() string   { return "open" }
func (crediting) MessageName() string { return "credit" }
func (paying) MessageName() string    { return "pay" }
func (noting) MessageName() string    { return "note" }
func (command) MessageName() string   { return "command" }
func (alarm) MessageName() string     { return "alarm" }

func (o Order) message() handler.Message {
	switch o.Kind {
	case open:
		return opening(o)
	case credit:
		return crediting(o)
	case pay:
		return paying(o)
	case note:
		return noting(o)
	default:
		return command(o)
	}
}

// The handlers that an order can reach.
const (
	toAccount = "account"
	toTally   = "tally"
	toPlain   = "plain"
	toLate    = "late"
)

// A fact is published by every run of a handler, so those that get out tell which runs committed.
type fact struct {
	Order
	Handler, Instance string
	IsNew             bool
	Before            account // the data that the run was given
	// Run numbers the runs of all processes. One that commits has seen all that committed before it
	// on its instance, so this is the order in which the model must find that they make sense.
	Run     int64
	Attempt int
	// Due is the time of an alarm, and Early is set if it has rung before that.
	Due   time.Time
	Early bool
}

func (fact) MessageName() string { return "fact" }

const ledgerTable = "ledger"

type ledgerRow struct {
	Run int64 `gorm:"primaryKey;autoIncrement:false"`
}

func (ledgerRow) TableName() string { return ledgerTable }

// account is the data of both sagas.
type account struct {
	ID, Ref string
	Alarm   string // the order that set it
	Steps   int
}

var (
	byID  = correlation.NewKey("id", func(a *account) *string { return &a.ID })
	byRef = correlation.NewKey("ref", func(a *account) *string { return &a.Ref })

	retry       = handler.Retry{Attempts: 4, Immediate: 1, Delay: time.Second}
	errScripted = errors.New("scripted failure")
)

// limits are those on the concurrency of a plain handler and of a saga's, by message type.
var limits = map[string]int{"note": 1, "command": 2}

// slowWork is longer than the second for which the engine lets a message wait in memory.
const slowWork = 1300 * time.Millisecond

// A service is the handlers of one process.
type service struct {
	*process
	*journal
	outside *outside
	hold    time.Duration
	now     func() time.Time
}

func (v service) handlers() []handler.Handler {
	tally := saga.Define(toTally, saga.InitiatedBy(correlation.By(byID, func(m crediting) string { return tallyOf(Order(m)) }), v.tally))
	return append(v.trips(), v.accounts(), tally,
		handler.Handle(func(ctx context.Context, s *handler.Scope, m crediting) error { return v.plain(ctx, s, Order(m)) }),
		handler.Handle(func(ctx context.Context, s *handler.Scope, m noting) error { return v.plain(ctx, s, Order(m)) },
			handler.WithConcurrency(limits["note"])),
	)
}

// tallyOf makes a few accounts share each tally.
func tallyOf(o Order) string { return o.Account[:len(o.Account)-1] }

func (v service) accounts() *saga.Definition[account] {
	type instance = *saga.Instance[account]
	return saga.Define(toAccount,
		saga.InitiatedBy(correlation.By(byID, func(m opening) string { return m.Account }),
			func(ctx context.Context, s instance, m opening) error { return v.obey(ctx, s, fact{Order: Order(m)}) }),
		saga.HandledBy(correlation.By(byID, func(m crediting) string { return m.Account }),
			func(ctx context.Context, s instance, m crediting) error { return v.obey(ctx, s, fact{Order: Order(m)}) }),
		saga.HandledBy(correlation.By(byID, func(m command) string { return m.Account }),
			func(ctx context.Context, s instance, m command) error { return v.obey(ctx, s, fact{Order: Order(m)}) },
			handler.WithConcurrency(limits["command"])),
		saga.HandledBy(correlation.By(byRef, func(m paying) string { return m.Ref }),
			func(ctx context.Context, s instance, m paying) error { return v.obey(ctx, s, fact{Order: Order(m)}) }),
		saga.OnTimeout(func(ctx context.Context, s instance, m alarm) error {
			return v.obey(ctx, s, fact{Order: m.Order, Due: m.Due, Early: s.Now().Before(m.Due)})
		}),
		saga.OnLate(func(ctx context.Context, s *handler.Scope, m paying, ended saga.Ending[account]) error {
			return v.record(ctx, s, fact{Order: Order(m), Handler: toLate, Instance: ended.InstanceID})
		}),
	).HoldFor(v.hold)
}

// after returns the data as an order leaves it.
func (a account) after(o Order) account {
	a.Steps++
	switch o.Kind {
	case relink:
		a.Ref = o.Ref
	case arm:
		a.Alarm = o.ID
	case disarm, ring:
		a.Alarm = ""
	default:
	}
	return a
}

func (v service) obey(ctx context.Context, s *saga.Instance[account], f fact) error {
	switch f.Kind {
	case arm:
		rings := f.Order
		rings.Kind, rings.Failures, rings.Slow = ring, f.Failures%retry.Attempts, false
		s.SetTimeout("alarm", f.After, alarm{rings, s.Now().Add(f.After)})
	case disarm:
		s.CancelTimeout("alarm")
	case finish:
		s.MarkAsComplete()
	case shut:
		s.MarkAsClosed()
	default:
	}
	f.Handler = toAccount
	if err := v.step(ctx, s, f); err != nil || f.Kind == credit { // whose last handler is the one to fail
		return err
	}
	return v.misbehave(s.Scope, f.Order)
}

func (v service) tally(ctx context.Context, s *saga.Instance[account], m crediting) error {
	return v.step(ctx, s, fact{Order: Order(m), Handler: toTally})
}

func (v service) step(ctx context.Context, s *saga.Instance[account], f fact) error {
	f.Instance, f.IsNew, f.Before = s.ID(), s.IsNew(), s.Data
	s.Data = s.Data.after(f.Order)
	return v.record(ctx, s.Scope, f)
}

func (v service) plain(ctx context.Context, s *handler.Scope, o Order) error {
	if err := v.record(ctx, s, fact{Order: o, Handler: toPlain}); err != nil {
		return err
	}
	return v.misbehave(s, o)
}

func (v service) record(ctx context.Context, s *handler.Scope, f fact) error {
	envelope := s.Envelope()
	f.Run, f.Attempt = v.runs.Add(1), envelope.Attempt
	isFirst := v.begin(v.process, envelope.ID(), f)
	defer v.occupy(v.process, envelope.Type())()
	v.outside.call(v.process, f.Handler+" "+envelope.ID(), s.IdempotencyKey(""))
	s.Publish(f)
	// A handler's work, during which other processes get ahead.
	if f.Slow && isFirst {
		time.Sleep(slowWork)
	} else if f.Kind == note || v.roll(4) == 0 {
		time.Sleep(time.Millisecond)
	}
	v.survives(inHandler)
	if f.Writes {
		return handler.DB(ctx).Create(&ledgerRow{f.Run}).Error
	}
	return nil
}

func (v service) misbehave(s *handler.Scope, o Order) error {
	envelope := s.Envelope()
	if v.now().Before(o.NotBefore) {
		v.stepAside(envelope.ID())
		return handler.TryLater(2 * time.Second)
	}
	if envelope.Attempt > o.Failures {
		return nil
	}
	v.fail(envelope.ID(), envelope.Attempt)
	if o.Panics {
		panic(errScripted)
	}
	return errScripted
}
