// Package sagatest tests sagas, workflows and handlers on the real bus, with no broker and a clock
// that only the test moves.
//
//	f := sagatest.New(t, checkout.Saga())
//	f.Deliver(OrderPlaced{OrderID: "o-1", Total: 100})
//	sagatest.Sent[TakePayment](f).One().Reply(PaymentTaken{OrderID: "o-1"})
//	f.Advance(24 * time.Hour)
//	sagatest.Published[OrderPaid](f).Are(OrderPaid{OrderID: "o-1"})
//
// Each call returns once all that follows from it has happened. Messages are delivered one at a
// time, in the order in which they were sent. Those for a queue that the test does not run are only
// recorded.
//
// A test fails if it ends with a dead letter or a failing message that it never looked at, and a
// test that fails prints what did happen. [EveryOrder] repeats a test for each order of some messages.
package sagatest
