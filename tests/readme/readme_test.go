// Package readme_test runs the README's program from a module outside the checkout.
package readme_test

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
)

const module = "github.com/sagabus/sagabus"

func TestMain(m *testing.M) { testenv.Main(m) }

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", name))
	rig.Must(t, err)
	return string(text)
}

func goBlocks(t *testing.T) (program, productionLines string) {
	t.Helper()
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, "README.md"), -1)
	return blocks[0][1], blocks[1][1]
}

func TestTheFirstSagaRunsWithNoServer(t *testing.T) {
	t.Parallel()
	program, _ := goBlocks(t)
	run(t, program)
}

func TestTheFirstSagaRunsOnRabbitMQAndPostgreSQLWithoutCgo(t *testing.T) {
	t.Parallel()
	program, production := goBlocks(t)
	lines := strings.Split(production, "\n")
	program = strings.NewReplacer(
		"persistence/sqlite", "persistence/postgres", `db, err := sqlite.Open("orders.db")`, lines[0],
		"transport/sqlqueue", "transport/rabbitmq", "queues := sqlqueue.New(store)", lines[1]+"; check(err)",
	).Replace(program)
	binary := run(t, program, "CGO_ENABLED=0", "POSTGRES_URL="+testenv.PostgresURL(t), "AMQP_URL="+testenv.RabbitURL(t))
	linked, err := exec.Command("go", "version", "-m", binary).Output()
	rig.Must(t, err)
	rig.Equal(t, "it links SQLite", strings.Contains(string(linked), "sqlite"), false)
}

// run builds the program, waits for its order to be paid, and stops it as Ctrl-C would.
func run(t *testing.T, program string, env ...string) (binary string) {
	t.Helper()
	root, err := filepath.Abs(filepath.Join("..", ".."))
	rig.Must(t, err)
	folder := t.TempDir()
	for name, text := range map[string]string{
		"main.go": program,
		"go.sum":  read(t, "go.sum"),
		"go.mod": strings.Replace(read(t, "go.mod"), module, "example.com/shop", 1) +
			"\nrequire " + module + " v0.0.0\nreplace " + module + ` => "` + filepath.ToSlash(root) + "\"\n",
	} {
		rig.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env, cmd.Stderr = folder, append(os.Environ(), env...), t.Output()
		return cmd
	}
	binary = filepath.Join(folder, "shop")
	rig.Must(t, command("go", "build", "-o", binary).Run())

	shop := command(binary)
	output, err := shop.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, shop.Start())
	firstLine := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(output).ReadString('\n')
		firstLine <- line
	}()
	rig.Equal(t, "the output", rig.Await(t, firstLine, "the order to be paid"), "order 1001 is paid\n")
	rig.Must(t, shop.Process.Signal(os.Interrupt))
	rig.Must(t, shop.Wait())
	return binary
}
