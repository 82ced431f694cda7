package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

// watchProfile profiles the CPU from SIGUSR1, or from now, until SIGUSR2 or the end of ctx. After
// that end, wait returns once the file is whole.
func watchProfile(ctx context.Context, prefix string, now bool) (wait func()) {
	start, stop, done := make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(start, syscall.SIGUSR1)
	signal.Notify(stop, syscall.SIGUSR2)
	if now {
		start <- syscall.SIGUSR1
	}
	received := func(signals <-chan os.Signal) bool {
		select {
		case <-signals:
			return true
		case <-ctx.Done():
			return false
		}
	}
	go func() {
		defer close(done)
		if !received(start) {
			return
		}
		file, err := os.Create(fmt.Sprintf("%s.%d.prof", prefix, os.Getpid()))
		exitOn(ctx, err)
		defer file.Close()
		exitOn(ctx, pprof.StartCPUProfile(file))
		received(stop)
		pprof.StopCPUProfile()
	}()
	return func() { <-done }
}
