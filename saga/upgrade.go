package saga

import (
	"fmt"
	"reflect"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
)

// An UpgradeStep takes stored data from one version to the next. Make one with [Upgrade].
type UpgradeStep struct {
	from, to reflect.Type
	apply    func(text string, unreadable func(error) error) (string, error)
}

// Upgrade makes a step from a function. Keep the old struct, under any name, as its argument.
func Upgrade[Old, New any](upgrade func(old Old) (New, error)) UpgradeStep {
	if upgrade == nil {
		return UpgradeStep{}
	}
	return UpgradeStep{reflect.TypeFor[Old](), reflect.TypeFor[New](), func(text string, unreadable func(error) error) (string, error) {
		var old Old
		if _, err := jsonx.Open(text, &old); err != nil {
			return "", unreadable(err)
		}
		upgraded, err := upgrade(old)
		if err != nil {
			return "", err
		}
		encoded, err := jsonx.Marshal(&upgraded)
		if err != nil {
			return "", wiring.Discreet("encode the result", err)
		}
		return string(encoded), nil
	}}
}

// Upgrades gives the steps from version 1 of the data to the current one, which is thus one more
// than their number. An instance is upgraded when it next gets a message. From then on an older build
// leaves its messages for a newer one. Adding a field needs no step: older builds keep what they do
// not know.
func (d *Definition[D]) Upgrades(steps ...UpgradeStep) *Definition[D] {
	d.upgrades = append(d.upgrades, steps...)
	return d
}

func (d *Definition[D]) version() int64 { return int64(len(d.upgrades)) + 1 }

func (d *Definition[D]) checkUpgrades() error {
	next := reflect.TypeFor[D]()
	for i := len(d.upgrades) - 1; i >= 0; i-- {
		step := d.upgrades[i]
		if step.to != next {
			return fmt.Errorf("the upgrade from version %d returns %v, but version %d is %s; list the steps oldest first", i+1, step.to, i+2, next)
		}
		if err := jsonx.Check(step.from); err != nil {
			return err
		}
		next = step.from
	}
	return nil
}

func (d *Definition[D]) upgrade(version int64, text string) (_ string, err error) {
	if version > d.version() {
		return "", engine.Unsupportedf("saga %s: the instance's data has version %d, and this build knows only up to %d", d.name, version, d.version())
	}
	for ; version < d.version(); version++ {
		if text, err = d.upgrades[version-1].apply(text, d.unreadable); err != nil {
			return "", fmt.Errorf("saga %s: upgrade the data from version %d: %w", d.name, version, err)
		}
	}
	return text, nil
}
