// Package load has only tests. They give a bus slow handlers, bursts, backlogs, purges and large things, and
// check that order holds, that nothing is lost, and that one message's trouble stays its own.
//
// They run on both databases, with queues in memory and a clock that stands still. Handlers are slow
// because they wait at a gate. What needs a broker or a second process is in package faults.
package load
