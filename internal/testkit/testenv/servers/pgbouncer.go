package servers

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

// PgBouncer is a private pooler in transaction mode, with two connections to its database.
type PgBouncer struct {
	// URL names the database, through the pooler.
	URL string

	box *sandbox
}

// StartPgBouncer starts a pooler in front of a database of a [Postgres].
func StartPgBouncer(databaseURL string) (*PgBouncer, error) {
	program, ok := firstProgram("pgbouncer", "/usr/sbin/pgbouncer")
	if !ok {
		return nil, fmt.Errorf("PgBouncer is %w: run `apt-get install pgbouncer`", ErrNotInstalled)
	}
	address, err := url.Parse(databaseURL)
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	box, err := newSandbox("pgbouncer", syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(`[databases]
* = host=%s port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
`, address.Hostname(), address.Port(), ports[0])
	err = os.WriteFile(filepath.Join(box.dir, "pgbouncer.ini"), []byte(config), 0o644)
	if err == nil && os.Geteuid() == 0 {
		err = box.dropRoot()
	}
	if err == nil {
		err = box.start("process up", program, "pgbouncer.ini")
	}
	if err != nil {
		box.remove()
		return nil, err
	}
	address.Host = loopback(ports[0])
	return &PgBouncer{address.String(), box}, nil
}

// Stop ends the pooler.
func (p *PgBouncer) Stop() { p.box.remove() }
