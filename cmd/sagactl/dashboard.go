package main

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/dashboard"
)

func (a *app) dashboard() *cobra.Command {
	cmd := &cobra.Command{
		Use: "dashboard", Short: "Serve the dashboard on this machine, and print its link", Args: cobra.NoArgs,
		Long: "Serves the dashboard on 127.0.0.1 until Ctrl-C. Only a browser that has opened the printed link gets in.",
		Example: "  sagactl dashboard\n  sagactl dashboard --read-only --label production\n" +
			"  ssh -t -L 7070:127.0.0.1:7070 bastion sagactl dashboard --port 7070",
	}
	var local dashboard.Local
	cmd.Flags().IntVar(&local.Port, "port", 0, "port on 127.0.0.1 (default: any that is free)")
	cmd.Flags().StringVar(&local.Label, "label", "", "a word for every page, to tell stores apart")
	readOnly := cmd.Flags().Bool("read-only", false, "offer no actions")
	a.actorFlag(cmd)
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, _ []string) error {
		if local.Port < 0 || local.Port > math.MaxUint16 {
			return usagef("--port must be from 1 to %d", math.MaxUint16)
		}
		if local.Access.Name = a.actorName(); !*readOnly {
			local.Access.May = dashboard.AllActions()
		}
		local.Announce = func(link string) {
			_ = a.show(map[string]string{"link": link}, func() { // a failure to write is kept in a.out
				a.out.line("The dashboard is at\n\n  %s\n\nWhoever has this link gets in as %s. Ctrl-C stops it.", link, local.Access.Name)
			})
		}
		return dashboard.ServeLocal(ctx, ops, local)
	})
}
