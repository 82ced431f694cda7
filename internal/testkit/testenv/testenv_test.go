package testenv

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestMain(m *testing.M) { Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachDatabaseIsEmpty(t *testing.T) {
	for range 2 {
		must(t, execute(PostgresURL(t), "CREATE TABLE mine ()"))
	}
}

func TestPostgresKeepsItsDataThroughACrash(t *testing.T) {
	server := StartPostgres(t)
	must(t, execute(server.URL, "CREATE TABLE kept ()"))
	server.Crash()
	if execute(server.URL, "SELECT") == nil {
		t.Fatal("a crashed server answered")
	}
	must(t, server.Start())
	must(t, execute(server.URL, "SELECT FROM kept"))
}

func TestProxyCutsStallsAndResumes(t *testing.T) {
	proxy := StartProxy(t, PostgresURL(t))
	proxy.Cut()
	if execute(proxy.URL, "SELECT") == nil {
		t.Fatal("a cut proxy passed a query")
	}
	proxy.Stall()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := pgconn.Connect(ctx, proxy.URL); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("connecting through a stalled proxy: %v", err)
	}
	proxy.Resume()
	must(t, execute(proxy.URL, "SELECT"))
}

func TestAKilledTestLeavesNothingBehind(t *testing.T) {
	if os.Getenv("TESTENV_CHILD") != "" {
		fmt.Println(StartPostgres(t).Addr, StartRabbit(t).Addr)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	dir, err := os.MkdirTemp("", "sagabus-killed-") // unlike t.TempDir, other users can enter it
	must(t, err)
	defer os.RemoveAll(dir)
	must(t, os.Chmod(dir, 0o755))
	child := exec.Command(os.Args[0], "-test.v", "-test.run", t.Name())
	child.Env = append(os.Environ(), "TESTENV_CHILD=1", "TMPDIR="+dir)
	_, err = child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	var said string
	var addrs []string
	for lines := bufio.NewScanner(out); addrs == nil && lines.Scan(); said += lines.Text() + "\n" {
		if strings.HasPrefix(lines.Text(), "127.0.0.1:") {
			addrs = strings.Fields(lines.Text())
		}
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	if strings.Contains(said, "--- SKIP") {
		t.Skip(said)
	} else if addrs == nil {
		t.Fatal(said)
	}

	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		left, err := os.ReadDir(dir)
		must(t, err)
		if len(left) == 0 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("files are left: %v", left)
		}
	}
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", addr)
		must(t, err) // the server still has its port
		must(t, listener.Close())
	}
}
