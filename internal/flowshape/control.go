package flowshape

import (
	"encoding/json"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// Cancel asks an instance to stop and undo its finished steps.
type Cancel struct{ Instance, Reason string }

// MessageName implements handler.Message.
func (Cancel) MessageName() string { return "sagabus.workflow.cancel" }

// Retry asks a stuck instance to try its step again.
type Retry struct{ Instance string }

// MessageName implements handler.Message.
func (Retry) MessageName() string { return "sagabus.workflow.retry" }

// CancelMessage returns a [Cancel] for one instance, under a new id.
func CancelMessage(saga, instanceID, reason string) transport.Message {
	return control(saga, Cancel{instanceID, reason})
}

// RetryMessage is [CancelMessage] for a [Retry].
func RetryMessage(saga, instanceID string) transport.Message {
	return control(saga, Retry{instanceID})
}

func control(saga string, message wiring.Message) transport.Message {
	body, _ := json.Marshal(message) // a struct of strings always encodes
	return transport.Message{Body: body, Headers: map[string]string{
		transport.HeaderID:          sqldb.NewID().String(),
		transport.HeaderType:        message.MessageName(),
		transport.HeaderContentType: "application/json;charset=utf-8",
		wiring.HeaderSaga:           saga,
	}}
}
