package store

import (
	"bytes"
	"slices"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// InboxID returns the id of the row that says under which names an endpoint has seen a message id.
func InboxID(endpoint, messageID string) ID { return sqldb.Hash("inbox", endpoint, messageID) }

// OwnerID returns the id of the inbox row that says which message first asked for an idempotency key under an id.
func OwnerID(endpoint, messageID string) ID { return sqldb.Hash("owner", endpoint, messageID) }

// nameSize is how many bytes of its hash stand for a message's name.
const nameSize = 8

// A Name is a message's name as the inbox has it.
type Name [nameSize]byte

// NameOf returns the inbox's form of a message's name.
func NameOf(name string) Name {
	hash := sqldb.Hash("name", name)
	return Name(hash[:nameSize])
}

// A Receipt is what the inbox has for one message id.
type Receipt struct {
	// Exists is set if the inbox has a row for the id.
	Exists bool
	// names are those that have come under the id, oldest first. A row of schema version 1 has none,
	// and stands for any.
	names []byte
}

// Has reports whether a message with one of the names has come under the id.
func (r Receipt) Has(names []Name) bool {
	for name := range slices.Chunk(r.names, nameSize) {
		if slices.Contains(names, Name(name)) {
			return true
		}
	}
	return r.Exists && len(r.names) == 0
}

// revision rises with each name, and is 0 if there is no row.
func (r Receipt) revision() int64 {
	if !r.Exists {
		return 0
	}
	return int64(len(r.names)) + 1
}

const inboxRevision = "coalesce(length(names), 0) + 1"

type inboxCopy struct {
	id ID
	Receipt
	stored  int64 // the revision in the database
	expires Instant
}

func (i *inboxCopy) dirty() bool { return i.revision() != i.stored }

var inbox = sqldb.Table[inboxCopy]{
	Name:    "{inbox}",
	Columns: "hash, names, expires",
	Fields:  func(r *inboxCopy) []any { return []any{&r.id, &r.names, (*int64)(&r.expires)} },
}

const (
	replaceInbox = "ON CONFLICT (hash) DO UPDATE SET names = excluded.names, expires = excluded.expires"
	renewInbox   = "UPDATE {inbox} SET expires = ? WHERE hash {in}"
)

// CopyReceipt takes a message id's inbox row from a snapshot that was asked for it.
func (c *Change) CopyReceipt(from *Snapshot, id ID) {
	if c.findReceipt(id) == nil {
		receipt := from.Inbox[id]
		c.inbox = append(c.inbox, inboxCopy{id: id, Receipt: receipt, stored: receipt.revision()})
	}
}

// Receipt returns a copied inbox row as it now is.
func (c *Change) Receipt(id ID) Receipt { return c.findReceipt(id).Receipt }

// See records a message under a copied id. The change is stale if another has been recorded meanwhile.
func (c *Change) See(id ID, name Name) {
	receipt := c.findReceipt(id)
	receipt.Receipt = Receipt{Exists: true, names: append(bytes.Clone(receipt.names), name[:]...)}
}

func (c *Change) findReceipt(id ID) *inboxCopy {
	for i := range c.inbox {
		if c.inbox[i].id == id {
			return &c.inbox[i]
		}
	}
	return nil
}
