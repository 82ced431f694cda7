package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// Findings is all that a store knows by one text.
type Findings struct {
	// Stories has one for each saga in which the text is a key or an instance's id.
	Stories []Story `json:"stories"`
	// Messages is the parked messages that have the text as their id or their message id.
	Messages []Message `json:"messages"`
	// Mentions is the latest dead letters that led to no key, as when they could not be decoded, but
	// have the text as a value in their body. They may be about something else.
	Mentions []Message `json:"mentions"`
	// Actions is what operators did to a message or a timeout that had the text as its id.
	Actions []Action `json:"actions"`
}

// IsEmpty reports whether nothing was found.
func (f *Findings) IsEmpty() bool {
	return len(f.Stories)+len(f.Messages)+len(f.Mentions)+len(f.Actions) == 0
}

// maxSearch is more than any key or id has.
const maxSearch = 4 << 10

// Find looks for text as the value of every key of every saga, as an instance's id, and as a message's.
// Values match whole and exactly, but for space around them and the spelling of a UUID. That of a key
// with several parts is a JSON list, such as ["acme", 7].
func (c *Client) Find(ctx context.Context, text string) (*Findings, error) {
	trimmed := strings.TrimSpace(text)
	if trimmed == "" || len(text) > maxSearch {
		return nil, errorf(ErrInvalid, "give a key's value, an instance's id or a message's id, of up to %d bytes", maxSearch)
	}
	id, _ := sqldb.ParseID(trimmed)
	return read(ctx, c, func(tx *sqldb.Tx) (*Findings, error) {
		t, err := c.newTeller(tx)
		if err != nil {
			return nil, err
		}
		f := &Findings{}
		f.Stories, err = t.stories(spellings(text), id)
		if err != nil {
			return nil, err
		}
		parked := reusable(parkedTable.query(tx))
		f.Messages, _, err = parkedAmong(tx, parked.Where("id = ?", id), parked.Where("message_id = ?", asColumn(trimmed)))
		if err != nil {
			return nil, err
		}
		f.Actions, err = actionsAmong(tx, auditTable.query(tx).Where("subject = ? AND subject <> coalesce(instance, id)", id))
		if err != nil {
			return nil, err
		}
		f.Mentions, err = mentions(tx, trimmed)
		f.Mentions = slices.DeleteFunc(f.Mentions, f.has)
		return f, err
	})
}

func (f *Findings) has(m Message) bool {
	same := func(other Message) bool { return other.ID == m.ID }
	return slices.ContainsFunc(f.Messages, same) || slices.ContainsFunc(f.Stories, func(s Story) bool { return slices.ContainsFunc(s.Messages, same) })
}

// spellings returns the stored values that an operator may mean by text.
func spellings(text string) []string {
	trimmed := strings.TrimSpace(text)
	all := []string{text, trimmed}
	if id, err := sqldb.ParseID(trimmed); err == nil {
		all = append(all, id.String())
	}
	var parts []json.RawMessage
	if json.Unmarshal([]byte(trimmed), &parts) == nil {
		list, _ := json.Marshal(views(parts, func(part *json.RawMessage) (text string) {
			if json.Unmarshal(*part, &text) != nil {
				return string(*part)
			}
			return text
		}))
		all = append(all, string(list))
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

// stories tells each instance's story once, however many of its keys have the value.
func (t *teller) stories(values []string, instance store.ID) ([]Story, error) {
	keys, err := t.keysWith(values)
	if err != nil {
		return nil, err
	}
	stories := []Story{}
	for _, key := range append(keys, store.Key{Instance: instance}) {
		if key.ID.IsZero() && key.Instance.IsZero() ||
			!key.Instance.IsZero() && slices.ContainsFunc(stories, func(s Story) bool { return s.InstanceID == key.Instance.String() }) {
			continue
		}
		s, err := t.tell(key)
		if err != nil {
			return nil, err
		}
		if s != nil {
			stories = append(stories, *s)
		}
	}
	return stories, nil
}

// keysWith returns every key that has one of the values and of which anything is stored. One whose
// row has expired is Free.
func (t *teller) keysWith(values []string) ([]store.Key, error) {
	names, err := t.keyNames()
	if err != nil {
		return nil, err
	}
	candidates := map[store.ID]store.Key{}
	var ids []store.ID
	for saga, keyNames := range names {
		for _, name := range keyNames {
			for _, value := range values {
				key := store.Key{Endpoint: saga.endpoint, Saga: saga.saga, KeyName: store.KeyName{Name: name, Value: value}, State: store.Free}
				key.ID = key.KeyName.ID(saga.endpoint, saga.saga)
				candidates[key.ID], ids = key, append(ids, key.ID)
			}
		}
	}
	keys, err := keyTable.find(keyTable.query(t.tx).Where(t.tx.In("id", ids)))
	if err != nil {
		return nil, err
	}
	var referred []store.ID
	either := keyIDsWhere(t.tx, t.tx.In("key_id", ids))
	err = parkedTable.query(t.tx).Table("(?) AS referred", either).Pluck("key_id", &referred).Error
	if err != nil {
		return nil, err
	}
	for _, id := range referred {
		if !slices.ContainsFunc(keys, func(k store.Key) bool { return k.ID == id }) {
			keys = append(keys, candidates[id])
		}
	}
	slices.SortFunc(keys, func(a, b store.Key) int {
		return cmp.Or(cmp.Compare(a.Endpoint, b.Endpoint), cmp.Compare(a.Saga, b.Saga), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Value, b.Value))
	})
	return keys, nil
}

// keyIDsWhere is the subquery for the keys of the parked messages and the actions that meet a condition.
func keyIDsWhere(tx *sqldb.Tx, condition clause.Expr) clause.Expr {
	return gorm.Expr("? UNION ?", parkedTable.query(tx).Select("key_id").Where(condition), auditTable.query(tx).Select("key_id").Where(condition))
}

// keyNames has what endpoints describe. Of a saga that none runs any more, an instance has the names.
func (t *teller) keyNames() (map[sagaName][]string, error) {
	names := map[sagaName][]string{}
	for endpoint, d := range t.catalog {
		for _, s := range d.Sagas {
			names[sagaName{endpoint, s.Name}] = s.Keys
		}
	}
	live, err := liveSagas(t.tx)
	if err != nil {
		return nil, err
	}
	for _, saga := range live {
		if _, described := names[saga]; described {
			continue
		}
		rows, err := instanceTable.heads(saga.instances(t.tx).Limit(100))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			names[saga] = append(names[saga], views(row.Keys, func(k *store.KeyName) string { return k.Name })...)
		}
		names[saga] = slices.Compact(slices.Sorted(slices.Values(names[saga])))
	}
	return names, nil
}

// Mentions are looked for in the first mentionBytes of the latest mentionScan dead letters that have
// no key, so that a search stays quick. A MessageFilter's Contains reads them all.
const (
	mentionScan  = 5000
	mentionBytes = 16 << 10
	maxMentions  = 5
)

func mentions(tx *sqldb.Tx, text string) ([]Message, error) {
	ids, err := mentioning(tx, text)
	if err != nil {
		return nil, err
	}
	found, _, err := parkedAmong(tx, parkedTable.query(tx).Where(tx.In("id", ids)))
	return found, err
}

// mentioning reads one body at a time, as all of them together may take 80 MB.
func mentioning(tx *sqldb.Tx, text string) (ids []store.ID, err error) {
	latest := parkedTable.query(tx).Select("id, substr(body, 1, ?) AS head", mentionBytes).
		Where("state = 'dead' AND key_id IS NULL").Order("parked DESC").Limit(mentionScan)
	rows, err := parkedTable.query(tx).Table("(?) AS latest", latest).Select("id, head").Where(tx.Contains("head", []byte(text))).Rows()
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id store.ID
		var head []byte
		err := rows.Scan(&id, &head)
		if err != nil {
			return nil, err
		}
		if len(ids) < maxMentions && hasValue(string(head), text) {
			ids = append(ids, id)
		}
	}
	return ids, rows.Err()
}

// hasValue reports whether text is in body between quotes or other marks that end a value.
func hasValue(body, text string) bool {
	const marks = "\"':,[]{}<>= \t\r\n"
	for from := 0; ; from++ {
		at := strings.Index(body[from:], text)
		if at < 0 {
			return false
		}
		from += at
		end := from + len(text)
		if (from == 0 || strings.IndexByte(marks, body[from-1]) >= 0) && (end == len(body) || strings.IndexByte(marks, body[end]) >= 0) {
			return true
		}
	}
}
