package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
)

func TestTheDashboardIsServedUntilInterrupted(t *testing.T) {
	each(t, func(sh shell, _ *opstest.System) {
		sh.exits(exitUsage, "dashboard", "--port=70000").has("--port")

		ctx, interrupt := context.WithCancel(sh.Context())
		printed, stdout := io.Pipe()
		code := make(chan int, 1)
		go func() {
			code <- run(ctx, []string{"dashboard", "--store", sh.store, "--json", "--read-only", "--as=ada", "--label=staging"},
				environment{stdout: stdout, stderr: stdout, getenv: func(string) string { return "" }})
		}()
		var announced struct{ Link string }
		rig.Must(sh, json.NewDecoder(printed).Decode(&announced))

		jar, err := cookiejar.New(nil)
		rig.Must(sh, err)
		response, err := (&http.Client{Jar: jar}).Get(announced.Link)
		rig.Must(sh, err)
		page, err := io.ReadAll(response.Body)
		rig.Must(sh, err)
		rig.Must(sh, response.Body.Close())
		rig.Contains(sh, string(page), "payouts", "staging", "ada<small>read-only")

		interrupt()
		rig.Equal(sh, "the exit code", rig.Await(sh, code, "the end of sagactl"), 0)
	})
}
