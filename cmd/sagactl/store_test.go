package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

func TestOnlyMigrateMakesTables(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		sh := shell{TB: t, store: address}
		sh.exits(exitUsage, "status").has("check --store")
		script := sh.ok("migrate", "--print", "--prefix=other_").text
		if _, err := os.Stat(address); err == nil {
			t.Fatal("the file was made")
		}
		sh.ok("migrate")
		sh.ok("migrate").has("up to date")
		sh.ok("status").has("No endpoint has run")
		sh.exits(exitUsage, "status", "--prefix=other_").has("no sagabus tables with the prefix other_")
		sh.exits(exitUsage, "status", "--prefix=a;b").has(`--prefix "a;b" must be`)

		rig.Must(t, storetest.OpenDB(t, address).Exec(script).Error)
		shell{TB: t}.ok("dead", "--prefix=other_", "--store", address+"\r\n").has("No dead message")
	})
}

func TestASchemaHasItsOwnStore(t *testing.T) {
	t.Parallel()
	sh := shell{TB: t, store: testenv.PostgresURL(t)}
	sh.ok("migrate", "--schema=bus")
	sh.ok("status", "--schema=bus")
	sh.exits(exitUsage, "status").has("--schema")
}

func TestAFileThatIsNoStoreIsLeftAsItIs(t *testing.T) {
	for text, code := range map[string]int{"": exitUsage, strings.Repeat("not a database\n", 100): exitFailed} {
		path := filepath.Join(t.TempDir(), "notes.txt")
		rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
		shell{TB: t, store: path}.exits(code, "status")
		if after, err := os.ReadFile(path); err != nil || string(after) != text {
			t.Errorf("the file has changed: %v", err)
		}
	}
}

func TestNoErrorShowsAPassword(t *testing.T) {
	t.Parallel()
	server := strings.TrimPrefix(testenv.PostgresURL(t), "postgres://postgres@")
	for _, address := range []string{
		"postgres://nobody:hunter2@" + server, "postgres://nobody:12#hunter2@" + server, "postgress://nobody:hunter2@" + server,
		"postgres:/nobody:hunter2@" + server, "nobody:hunter2@" + server, `"postgres://nobody:hunter2@` + server + `"`,
		"Host=db;Username=nobody;Password=hunter2", "host=db;password=hunter2", "password='a hunter2",
		"postgres://nobody:hunter2" + strings.Repeat("x", 80) + "@" + server, "nobody:hunter2" + strings.Repeat("x", 80) + "@" + server,
	} {
		for _, args := range [][]string{
			{"status"}, {"migrate"}, {address}, {"status", address}, {"status", "-store=" + address}, {"status", "--stor=" + address},
			{"dead", "--since", address}, {"status", "--prefix", address}, {"--help"},
		} {
			if code, stdout, stderr := (shell{TB: t, store: address}).run(args...); strings.Contains(stdout+stderr, "hunter2") || code == 0 && args[0] != "--help" {
				t.Errorf("%q on %s: exit code %d, %s%s", args, address, code, stdout, stderr)
			}
		}
	}
}

func TestWrongUsageSaysWhatToDo(t *testing.T) {
	sh := shell{TB: t}
	sh.exits(exitUsage, "status").has("SAGABUS_STORE")
	sh.exits(exitUsage, "stauts").has("Did you mean this? status")
	sh.exits(exitUsage, "why").has("Usage: sagactl why KEY|ID")
	sh.exits(exitUsage, "timeout", "fier").has("sagactl timeout --help")
	sh.exits(exitUsage, "migrate", "--print").has("--dialect")
	sh.ok("migrate", "--print", "--dialect=postgres").has("bytea")
	sh.ok().has("Exit codes", "sagactl status")
}

func TestTheNullDeviceIsNoTerminal(t *testing.T) {
	null, err := os.Open(os.DevNull)
	rig.Must(t, err)
	rig.Equal(t, "is a terminal", isTerminal(null), false)
	rig.Must(t, null.Close())
}
