package main

import (
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/samples/internal/wire"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryEndingIsShown(t *testing.T) {
	for name, flags := range map[string]func(t *testing.T) wire.Flags{
		"with no server": func(*testing.T) wire.Flags { return wire.Flags{} },
		"on RabbitMQ and PostgreSQL": func(t *testing.T) wire.Flags {
			return wire.Flags{Transport: testenv.RabbitURL(t), Store: testenv.PostgresURL(t)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			rig.Must(t, run(t.Context(), flags(t), &out))
			rig.Contains(t, out.String(), "good card is shipped", "empty card is dropped", "silent card is dropped",
				"slow card is dropped", "slow card is paid too late, and refunded", "In stock: map[cup:36 teapot:9]")
		})
	}
}
