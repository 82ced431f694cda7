package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/samples/internal/wire"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTheScenario(t *testing.T) {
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
			outcomes := regexp.MustCompile(`[AB]": Payout(Not)?Ready`).FindAllString(out.String(), -1)
			rig.Equal(t, "outcomes", outcomes, []string{`A": PayoutReady`, `B": PayoutNotReady`})
		})
	}
}

func TestTheThreeProgramsWorkTogetherWithNoFlags(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", folder, "./client", "./logger", "./sagademo").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	program := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(folder, name), args...)
		cmd.Dir = folder
		return cmd
	}
	// The client goes first, while nothing else has ever run.
	rig.Must(t, program("client", "-case", "123", "-events", "at").Run())
	typed := program("client")
	typed.Stdin = strings.NewReader("123\nx\n 123 \r\nP\r\n\n")
	out, err := typed.Output()
	rig.Must(t, err)
	rig.Contains(t, string(out), "'x' is no event", "published")

	logger, demo := program("logger"), program("sagademo")
	lines, err := logger.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, logger.Start())
	rig.Must(t, demo.Start())
	paid := make(chan bool, 1)
	go func() {
		scanner := bufio.NewScanner(lines)
		for scanner.Scan() && !strings.Contains(scanner.Text(), `case "123": PayoutReady`) {
			continue
		}
		paid <- scanner.Text() != ""
	}()
	rig.Equal(t, "the logger saw the payout", rig.Await(t, paid, "the payout"), true)
	for _, cmd := range []*exec.Cmd{logger, demo} {
		rig.Must(t, cmd.Process.Signal(os.Interrupt))
		rig.Must(t, cmd.Wait())
	}
}
