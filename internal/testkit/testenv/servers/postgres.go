package servers

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// Postgres is a private PostgreSQL server. The user postgres needs no password.
type Postgres struct {
	// URL names the database postgres.
	URL string
	// Addr is the server's host and port.
	Addr string

	box     *sandbox
	program string
	args    []string
}

// StartPostgres starts a server with PostgreSQL's durable defaults, changed by settings of the form
// "fsync=off". PG_BIN names the folder of its programs; otherwise they are Debian's or those on PATH.
func StartPostgres(settings ...string) (*Postgres, error) {
	bin, err := postgresFolder()
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	// SIGQUIT writes no checkpoint, as in a crash, but frees the shared memory.
	box, err := newSandbox("postgres", syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}
	box.env = []string{"PATH=" + os.Getenv("PATH")}
	p := &Postgres{Addr: loopback(ports[0]), box: box, program: filepath.Join(bin, "postgres")}
	p.URL = p.DatabaseURL("postgres")
	p.args = []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(ports[0]), "-k", ""}
	for _, setting := range append([]string{"max_connections=500"}, settings...) {
		p.args = append(p.args, "-c", setting)
	}
	if err := p.create(bin); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

func (p *Postgres) create(bin string) error {
	if os.Geteuid() == 0 {
		if err := p.box.dropRoot(); err != nil {
			return fmt.Errorf("PostgreSQL refuses to run as root: %w", err)
		}
	}
	initdb := filepath.Join(bin, "initdb")
	if _, err := p.box.run(initdb, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "-D", "data"); err != nil {
		return err
	}
	return p.Start()
}

func (s *sandbox) dropRoot() error {
	account, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	var id syscall.Credential
	if _, err := fmt.Sscan(account.Uid+" "+account.Gid, &id.Uid, &id.Gid); err != nil {
		return err
	}
	s.user = &id
	return os.Chown(s.dir, int(id.Uid), int(id.Gid))
}

// DatabaseURL is the URL of a database on this server.
func (p *Postgres) DatabaseURL(name string) string {
	return "postgres://postgres@" + p.Addr + "/" + name + "?sslmode=disable"
}

// Start starts the server again after Crash, and returns when it has recovered.
func (p *Postgres) Start() error {
	return p.box.start("ready to accept connections", p.program, p.args...)
}

// Crash ends the server at once and keeps its data.
func (p *Postgres) Crash() { p.box.kill(p.program) }

// Stop ends the server and deletes its data.
func (p *Postgres) Stop() { p.box.remove() }

// CopyDatabase dumps one database and restores it into another, which is empty.
func CopyDatabase(fromURL, toURL string) error {
	bin, err := postgresFolder()
	if err != nil {
		return err
	}
	dump, err := exec.Command(filepath.Join(bin, "pg_dump"), "--format=custom", fromURL).Output()
	if err != nil {
		return fmt.Errorf("pg_dump: %w", err)
	}
	restore := exec.Command(filepath.Join(bin, "pg_restore"), "--exit-on-error", "--dbname", toURL)
	restore.Stdin = bytes.NewReader(dump)
	if out, err := restore.CombinedOutput(); err != nil {
		return fmt.Errorf("pg_restore: %w\n%s", err, out)
	}
	return nil
}

func postgresFolder() (string, error) {
	candidates, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is well formed
	slices.Reverse(candidates)                                         // newest first
	candidates = append(candidates, "initdb")
	if bin := os.Getenv("PG_BIN"); bin != "" {
		candidates = []string{filepath.Join(bin, "initdb")}
	}
	initdb, ok := firstProgram(candidates...)
	if !ok {
		return "", fmt.Errorf("PostgreSQL is %w: run `apt-get install postgresql`, or set PG_BIN to the folder of initdb", ErrNotInstalled)
	}
	initdb, err := filepath.EvalSymlinks(initdb)
	return filepath.Dir(initdb), err
}
