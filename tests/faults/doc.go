// Package faults has only tests. They crash, cut, stall and freeze real servers and real processes
// under a bus, and check that it recovers unaided with one effect for each message. Package load has
// the faults that need neither a broker nor a second process.
//
// Tests that use RabbitMQ have Broker in their name. Two take minutes, and run on request:
//
//	SAGABUS_BACKLOG=1000000 go test ./tests/faults -run LargeBacklog -timeout 30m
//	SAGABUS_CLUSTER=1 go test ./tests/faults -run Cluster
package faults
