package model

// A Key is a row of "keys": one value of one of a saga's keys. Once its instance has ended, it is the
// mark of that.
type Key struct {
	// ID is a hash of the endpoint, the saga, the name and the value.
	ID       []byte `gorm:"column:id;primaryKey"`
	Endpoint string `gorm:"column:endpoint"`
	Saga     string `gorm:"column:saga"`
	Name     string `gorm:"column:name"`
	Value    string `gorm:"column:value"`
	// Revision is random, and differs after every change.
	Revision int64 `gorm:"column:revision"`
	// State is "live", "finished", "closed", or "free" if no instance has the key.
	State    string `gorm:"column:state"`
	Instance []byte `gorm:"column:instance"`
	// Ended, Outcome and MessageID are when the instance ended, with what status and on what message.
	Ended     int64  `gorm:"column:ended"`
	Outcome   string `gorm:"column:outcome"`
	MessageID string `gorm:"column:message_id"`
	Expires   int64  `gorm:"column:expires"`
}

// An Entry is a row of "history": what one message did to one instance. An instance's entries sort
// by Revision, then ID.
type Entry struct {
	ID        []byte `gorm:"column:id;primaryKey"`
	Instance  []byte `gorm:"column:instance"`
	Endpoint  string `gorm:"column:endpoint"`
	Saga      string `gorm:"column:saga"`
	Revision  int64  `gorm:"column:revision"`
	At        int64  `gorm:"column:at"`
	MessageID string `gorm:"column:message_id"`
	Type      string `gorm:"column:type"`
	Body      []byte `gorm:"column:body"`
	// Sent is the messages and timeouts that the handler sent, as JSON.
	Sent string `gorm:"column:sent"`
	// Version, Status and Data are the instance's afterwards.
	Version int64  `gorm:"column:version"`
	Status  string `gorm:"column:status"`
	Data    string `gorm:"column:data"`
	// Ending is "finished" or "closed" if the message ended the instance.
	Ending  string `gorm:"column:ending"`
	Expires int64  `gorm:"column:expires"`
}
