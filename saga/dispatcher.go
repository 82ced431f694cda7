package saga

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
)

// MaxDataSize is the most JSON that an instance's data may take, in bytes.
const MaxDataSize = 8 << 20

// A dispatcher is a definition on one bus.
type dispatcher[D any] struct {
	*Definition[D]
	bus *wiring.Registry[handler.Scope]
}

// dispatch loads the data from the draft, runs the handler, and saves the data to the draft. The
// engine then writes or deletes the instance, unless its revision has moved.
func (p *dispatcher[D]) dispatch(ctx context.Context, a *engine.Attempt, h *typedHandler[D], payload wiring.Payload, draft *store.Draft, setKey func(*D)) error {
	s := &Instance[D]{Scope: p.bus.NewScope(ctx, a, p.name, draft.ID), dispatcher: p, draft: draft}
	var document jsonx.Document
	var err error
	if draft.IsNew {
		setKey(&s.Data)
	} else if document, err = p.load(draft.Version, draft.Data, &s.Data); err != nil {
		return err
	}
	if draft.Trace == "" {
		draft.Trace = p.bus.Trace(ctx)
	}
	if err := h.run(ctx, s, payload); err != nil {
		return err
	}
	return p.save(document, &s.Data, draft)
}

// load decodes stored data. What this build cannot read is left for one that can.
func (d *Definition[D]) load(version int64, text string, into *D) (jsonx.Document, error) {
	text, err := d.upgrade(version, text)
	if err != nil {
		return jsonx.Document{}, err
	}
	document, err := jsonx.Open(text, into)
	if err != nil {
		return document, d.unreadable(err)
	}
	return document, nil
}

func (d *Definition[D]) unreadable(err error) error {
	return handler.Unsupported(wiring.Discreet("saga "+d.name+": the stored data does not fit its type, which needs an upgrade step if it has changed", err))
}

func (d *Definition[D]) save(document jsonx.Document, data *D, draft *store.Draft) error {
	text, err := document.Close(data)
	if errors.Is(err, jsonx.ErrAmbiguous) {
		return engine.Unsupportedf("saga %s: %w; if their fields were removed on purpose, add an upgrade step", d.name, err)
	}
	if err != nil {
		return handler.Permanent(wiring.Discreet("saga "+d.name+": encode the data", err))
	}
	if len(text) > MaxDataSize {
		return engine.Permanentf("saga %s: the data has %d bytes, over the limit of %d MiB; keep bulk in a table of your own", d.name, len(text), MaxDataSize>>20)
	}
	draft.Data, draft.Version = string(text), d.version()
	return d.index(data, draft)
}

// index sets the draft's keys from the data. Keys that only another build knows stay as they are.
func (d *Definition[D]) index(data *D, draft *store.Draft) error {
	keys := slices.DeleteFunc(slices.Clone(draft.Keys), func(k store.KeyName) bool { return d.key(k.Name) != nil })
	for _, key := range d.keys {
		value := key.Of(data)
		if value.Err != nil {
			return handler.Permanent(fmt.Errorf("saga %s: in its data, %w", d.name, value.Err))
		}
		at := slices.IndexFunc(draft.Keys, func(k store.KeyName) bool { return k.Name == value.Key })
		switch {
		case value.Text != "":
			keys = append(keys, store.KeyName{Name: value.Key, Value: value.Text})
		case at < 0:
		case draft.Ending != "": // wiping the data on the way out must not keep the key from being marked
			keys = append(keys, draft.Keys[at])
		case slices.ContainsFunc(d.handlers, func(h *typedHandler[D]) bool { return h.starts && h.key == value.Key }):
			return engine.Permanentf("saga %s: the handler cleared key %s, so its next message would start a second instance; "+
				"if it replaces Data as a whole, copy the key", d.name, value.Key)
		}
	}
	draft.Keys = keys
	return nil
}
