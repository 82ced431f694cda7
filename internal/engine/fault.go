package engine

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// A Fault is an error that tells the engine how to treat it.
type Fault struct {
	Err error
	// Permanent spends all attempts.
	Permanent bool
	// Unsupported spends none: the message waits for a build that knows what to do with it.
	Unsupported bool
	// Later, unless 0, spends none either: the message gives up its place, and is tried again after so long.
	Later time.Duration
	// Detail is stored with the message and never logged, so it may quote the message.
	Detail string
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Permanentf returns a permanent error.
func Permanentf(format string, args ...any) error {
	return &Fault{Err: fmt.Errorf(format, args...), Permanent: true}
}

// Unsupportedf returns an error that makes the message wait for another build.
func Unsupportedf(format string, args ...any) error {
	return &Fault{Err: fmt.Errorf(format, args...), Unsupported: true}
}

// FaultOf gathers the marks on err and on all that it wraps.
func FaultOf(err error) Fault {
	all := Fault{Err: err}
	for f := (*Fault)(nil); errors.As(err, &f); err = f.Err {
		all.Permanent = all.Permanent || f.Permanent
		all.Unsupported = all.Unsupported || f.Unsupported
		all.Later = max(all.Later, f.Later)
		all.Detail += f.Detail
	}
	return all
}

// Protect calls the user's code, and turns a panic into an error with the stack as its detail.
func Protect(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil && err != nil {
			err = fmt.Errorf("the returned error, a %T, is or wraps a nil pointer; return a plain nil for success: %v", err, cause)
		} else if cause != nil {
			err = &Fault{Err: fmt.Errorf("panic: %v", cause), Detail: string(debug.Stack())}
		}
	}()
	err = call()
	if err != nil {
		// The error's methods are the user's code too, and elsewhere their panic would end the process.
		_, _ = err.Error(), errors.Is(err, errRerun)
	}
	return err
}
