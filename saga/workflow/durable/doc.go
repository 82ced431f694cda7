// Package durable runs a [workflow] on a bus. It sends a message, stops with nothing left in memory, and
// goes on after that step when the answer comes, hours later and in another process.
//
//	orders := durable.Define("order",
//		durable.StartedBy(correlation.By(orderID, func(m PlaceOrder) string { return m.OrderID }), placed),
//		durable.Version(1,
//			durable.Call("reserve", reserve).Undo(durable.Call("release", release)),
//			durable.Send("payment", "payments", takePayment).Await(durable.On(paid), durable.On(declined)).Timeout(24*time.Hour),
//			workflow.PointOfNoReturn(durable.Call("ship", ship)),
//		),
//		durable.OnLate(refund),
//	)
//	bus, err := handler.NewBus(config, orders)
//
// A workflow is an ordinary saga underneath, with all of its promises. The steps from one wait to the
// next run in one handler and commit together, so an error from a [workflow.Do] fails the message, which
// is retried and at last becomes a dead letter. Only a [Call] may touch the outside world.
//
// # Answers
//
// A reply belongs to the request that it names, and satisfies no other. Any other message is an event:
// it needs a rule ([Receives]), and where several waits could take its type, a [Handling.Match].
//
//	The answer                                   It is
//	comes before its wait                        kept for it
//	equals one taken, kept or found late         a repeat: parked as late, and given to no handler
//	is for a wait that is over, or is left over  late: given to [OnLate], or else parked as late
package durable
