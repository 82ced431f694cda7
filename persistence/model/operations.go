package model

// An Endpoint is a row of "endpoints": what an endpoint said of itself when a process of it last started.
type Endpoint struct {
	Name string `gorm:"column:name;primaryKey"`
	// Description is its sagas and message types, as JSON.
	Description string `gorm:"column:description"`
	Started     int64  `gorm:"column:started"`
}

// Activity is a row of "activity": what one endpoint did in one minute. A process that dies loses its
// last seconds of counts.
type Activity struct {
	ID       []byte `gorm:"column:id;primaryKey"`
	Endpoint string `gorm:"column:endpoint"`
	// Minute is the time at which it began.
	Minute  int64 `gorm:"column:minute"`
	Handled int64 `gorm:"column:handled"`
	Retried int64 `gorm:"column:retried"`
	Dead    int64 `gorm:"column:dead"`
	Expires int64 `gorm:"column:expires"`
}

// An Action is a row of "audit": something that an operator did.
type Action struct {
	ID      []byte `gorm:"column:id;primaryKey"`
	At      int64  `gorm:"column:at"`
	Actor   string `gorm:"column:actor"`
	Note    string `gorm:"column:note"`
	Kind    string `gorm:"column:kind"`
	Summary string `gorm:"column:summary"`
	// Count is how many messages a bulk action took, each with a row that is PartOf this one.
	Count    int64  `gorm:"column:count"`
	PartOf   []byte `gorm:"column:part_of"`
	Endpoint string `gorm:"column:endpoint"`
	// Subject is the id of the message, timeout or instance. KeyID and Instance are what it belonged to.
	Subject  []byte `gorm:"column:subject"`
	KeyID    []byte `gorm:"column:key_id"`
	Instance []byte `gorm:"column:instance"`
	// Headers and Body are what the action removed or replaced. Headers is in a form that is the bus's own.
	Headers []byte `gorm:"column:headers"`
	Body    []byte `gorm:"column:body"`
}
