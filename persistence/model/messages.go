package model

// Parked is a row of "parked": a message that an endpoint has received and not yet handled.
type Parked struct {
	ID       []byte `gorm:"column:id;primaryKey"`
	Endpoint string `gorm:"column:endpoint"`
	// Revision rises when the state is written.
	Revision int64 `gorm:"column:revision"`
	// State is "held", "released", "retrying", "late" or "dead".
	State     string `gorm:"column:state"`
	MessageID string `gorm:"column:message_id"`
	Type      string `gorm:"column:type"`
	// Headers is in a form that is the bus's own.
	Headers []byte `gorm:"column:headers"`
	Body    []byte `gorm:"column:body"`
	// Sender is the account that the broker vouched for, if any.
	Sender string `gorm:"column:sender"`
	// Inbox is the id of the row that says the endpoint has seen the message.
	Inbox []byte `gorm:"column:inbox"`
	// Stage is 1 until the message has passed Middleware.Admit, 2 until it has such a row, and then 0.
	Stage int64 `gorm:"column:stage"`

	// Where it was going, as far as that was known.
	Saga     string `gorm:"column:saga"`
	KeyID    []byte `gorm:"column:key_id"`
	KeyName  string `gorm:"column:key_name"`
	KeyValue string `gorm:"column:key_value"`
	Instance []byte `gorm:"column:instance"`
	// OnlySaga, if set, is the one saga that the message has yet to reach.
	OnlySaga string `gorm:"column:only_saga"`

	// Cause is alike for like failures, and Reason is this one in full.
	Cause    string `gorm:"column:cause"`
	Reason   string `gorm:"column:reason"`
	Attempts int64  `gorm:"column:attempts"`
	// Deaths counts the processes that have died in a row with it in hand.
	Deaths int64 `gorm:"column:deaths"`
	// Owner is the process that has it in hand, and Behind the message whose end it waits for.
	Owner  []byte `gorm:"column:owner"`
	Behind []byte `gorm:"column:behind"`
	// Position is its place among the messages of its instances, or 0 if it has none.
	Position int64 `gorm:"column:position"`
	// Gate names the limit on concurrency that it runs under, if any.
	Gate string `gorm:"column:gate"`
	// Failures is the handlers that have failed for good and have failure handlers, as JSON.
	Failures string `gorm:"column:failures"`

	// Arrival orders messages, and is about the time of the first receipt.
	Arrival int64 `gorm:"column:arrival"`
	Parked  int64 `gorm:"column:parked"`
	// Unsupported is since when no build has known the message's type or its instance's version.
	Unsupported int64 `gorm:"column:unsupported"`
	// Due is when a process may take it, HeldUntil when a held one dies, and Expires when a late one
	// is cleared.
	Due       int64 `gorm:"column:due"`
	HeldUntil int64 `gorm:"column:held_until"`
	Expires   int64 `gorm:"column:expires"`
}

// Outgoing is a row of "outbox": a message or a timeout that has yet to be sent.
type Outgoing struct {
	ID       []byte `gorm:"column:id;primaryKey"`
	Endpoint string `gorm:"column:endpoint"`
	// One of Queue and Topic is where it goes.
	Queue string `gorm:"column:queue"`
	Topic string `gorm:"column:topic"`
	// Headers is in a form that is the bus's own.
	Headers []byte `gorm:"column:headers"`
	Body    []byte `gorm:"column:body"`
	Created int64  `gorm:"column:created"`
	// Due is when it is next offered to the transport, with 1 for at once. Scheduled is the first Due.
	Due       int64 `gorm:"column:due"`
	Scheduled int64 `gorm:"column:scheduled"`
	// Refusals is how often the transport has refused it, and Refusal is the latest reason.
	Refusals int64  `gorm:"column:refusals"`
	Refusal  string `gorm:"column:refusal"`
	// RefusedSender is the instance that sent a refused message, if one did.
	RefusedSender []byte `gorm:"column:refused_sender"`
}
