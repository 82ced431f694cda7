package servers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Rabbit is a private RabbitMQ broker with no plugins.
type Rabbit struct {
	// URL logs in as guest.
	URL string
	// Addr is the broker's host and port.
	Addr string
	// TLSAddr is where it speaks TLS, if the settings include ssl_options.
	TLSAddr string
	// Node is its name in a cluster.
	Node string

	box     *sandbox
	program string
	// The brokers of a cluster share Erlang's port mapper, and the home that holds its cookie.
	mapperPort int
	home       string
}

// Erlang's schedulers spin while idle unless told not to, which starves the tests beside them.
const erlangFlags = "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"

// StartRabbit starts a broker with RabbitMQ's defaults, changed by settings that are lines of
// rabbitmq.conf. RABBITMQ_SERVER names its program; otherwise that is Debian's or the one on PATH.
func StartRabbit(settings ...string) (*Rabbit, error) { return startRabbit(nil, settings) }

// StartPeer starts another broker, in a cluster with this one. Stop it before this one.
func (r *Rabbit) StartPeer() (*Rabbit, error) {
	peer, err := startRabbit(r, nil)
	if err != nil {
		return nil, err
	}
	for _, command := range [][]string{{"stop_app"}, {"reset"}, {"join_cluster", r.Node}, {"start_app"}} {
		if _, err := peer.Ctl(command...); err != nil {
			peer.Stop()
			return nil, err
		}
	}
	return peer, nil
}

// startRabbit starts a broker that can reach first, unless that is nil.
func startRabbit(first *Rabbit, settings []string) (*Rabbit, error) {
	// Debian's rabbitmq-server on PATH is a wrapper that switches to the system's broker account.
	candidates := []string{"/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server"}
	if program := os.Getenv("RABBITMQ_SERVER"); program != "" {
		candidates = []string{program}
	}
	program, ok := firstProgram(candidates...)
	if !ok {
		return nil, fmt.Errorf("RabbitMQ is %w: run `apt-get install rabbitmq-server`, or set RABBITMQ_SERVER to that program", ErrNotInstalled)
	}
	box, err := newSandbox("rabbitmq", syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	r := &Rabbit{box: box, program: program}
	if err := r.create(first, strings.Join(settings, "\n")); err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

func (r *Rabbit) create(first *Rabbit, settings string) error {
	ports, err := freePorts(5)
	if err != nil {
		return err
	}
	r.Addr = loopback(ports[0])
	r.URL = "amqp://guest:guest@" + r.Addr + "/"
	settings += "\nlisteners.tcp.1 = " + r.Addr + "\n"
	if strings.Contains(settings, "ssl_options") {
		r.TLSAddr = loopback(ports[1])
		settings += "listeners.ssl.1 = " + r.TLSAddr + "\n"
	}
	r.Node, r.mapperPort, r.home = "sagabus"+strconv.Itoa(ports[0])+"@localhost", ports[2], r.box.dir
	if first != nil {
		r.mapperPort, r.home = first.mapperPort, first.home
	}
	bin := filepath.Dir(r.program)
	r.box.env = []string{
		"HOME=" + r.home,
		"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(r.mapperPort),
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(ports[3]),
		"RABBITMQ_CTL_DIST_PORT_MIN=" + strconv.Itoa(ports[4]),
		"RABBITMQ_CTL_DIST_PORT_MAX=" + strconv.Itoa(ports[4]),
		"RABBITMQ_NODENAME=" + r.Node,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangFlags,
		"RABBITMQ_CTL_ERL_ARGS=" + erlangFlags,
		"RABBITMQ_CONF_ENV_FILE=" + r.box.path("absent.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + r.box.path("absent.config"),
		"RABBITMQ_CONFIG_FILE=" + r.box.path("rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + r.box.path("plugins"),
		"RABBITMQ_MNESIA_BASE=" + r.box.path("data"),
		"RABBITMQ_LOG_BASE=" + r.box.path("log"),
		"RUNNING_UNDER_SYSTEMD=true", // the script becomes the Erlang VM, so its exit is the broker's
	}
	err = errors.Join(
		os.WriteFile(r.box.path("rabbitmq.conf"), []byte(settings), 0o600),
		os.WriteFile(r.box.path("plugins"), []byte("[].\n"), 0o600),
	)
	if err != nil {
		return err
	}
	if first != nil {
		return r.Start()
	}
	// Left to Erlang, its port mapper would become a daemon and outlive us.
	epmd, ok := firstProgram(filepath.Join(bin, "epmd"), "epmd")
	if !ok {
		return fmt.Errorf("the program epmd is %w: put Erlang's programs on PATH", ErrNotInstalled)
	}
	if err := r.box.start("epmd running", epmd, "-d"); err != nil {
		return err
	}
	return r.Start()
}

// Start starts the broker again after Crash, and returns when it takes connections.
func (r *Rabbit) Start() error { return r.box.start("completed with", r.program) }

// Crash kills the broker and keeps its data. A quorum queue may not survive a crash in its first second.
func (r *Rabbit) Crash() { r.box.kill(r.program) }

// Stop ends the broker and deletes its data.
func (r *Rabbit) Stop() { r.box.remove() }

// Ctl runs rabbitmqctl on this broker, one call at a time, and returns its output.
func (r *Rabbit) Ctl(args ...string) (string, error) {
	return r.box.run(filepath.Join(filepath.Dir(r.program), "rabbitmqctl"), args...)
}

// MemoryAlarm raises or clears the alarm under which the broker blocks publishers.
func (r *Rabbit) MemoryAlarm(on bool) error {
	share := "0.4"
	if on {
		share = "0.0000001"
	}
	_, err := r.Ctl("set_vm_memory_high_watermark", share)
	return err
}
