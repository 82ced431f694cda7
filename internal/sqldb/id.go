package sqldb

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/google/uuid"
)

// An ID is the primary key of a row. It is stored as 16 bytes, the zero ID as NULL, and is shown as
// a UUID.
type ID [16]byte

// NewID returns a unique ID that sorts after those made earlier.
func NewID() ID { return ID(uuid.Must(uuid.NewV7())) }

// Hash returns the ID of a list of names. Indexes hold such IDs in place of text, so a name may have
// any length and any bytes.
func Hash(names ...string) ID {
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = append(binary.AppendUvarint(text, uint64(len(name))), name...)
	}
	sum := sha256.Sum256(text)
	return ID(sum[:16])
}

// ParseID reads what String wrote.
func ParseID(text string) (ID, error) {
	id, err := uuid.Parse(text)
	return ID(id), err
}

func (id ID) String() string { return uuid.UUID(id).String() }

// IsZero reports whether id names no row.
func (id ID) IsZero() bool { return id == ID{} }

// Compare orders IDs as both databases do.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return uuid.UUID(id).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error { return (*uuid.UUID)(id).UnmarshalText(text) }

// Scan implements sql.Scanner.
func (id *ID) Scan(value any) error {
	*id = ID{}
	raw, _ := value.([]byte)
	if value != nil && len(raw) != len(id) {
		return fmt.Errorf("an id must be %d bytes", len(id))
	}
	copy(id[:], raw)
	return nil
}

func (id *ID) bytes() []byte {
	if id.IsZero() {
		return nil
	}
	return id[:]
}
