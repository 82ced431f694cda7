// Package handler is the bus: it receives messages from a queue, gives them to handlers and sagas,
// and sends what they send.
//
//	bus, err := handler.NewBus(handler.Config{Queue: "billing", Transport: broker, Store: store},
//		handler.Handle(func(ctx context.Context, s *handler.Scope, m TakePayment) error {
//			if err := handler.DB(ctx).Create(&Payment{OrderID: m.OrderID}).Error; err != nil {
//				return err
//			}
//			s.Reply(PaymentTaken{OrderID: m.OrderID})
//			return nil
//		}))
//	err = bus.Run(ctx)
//
// Everything that a message's handlers do through their [Scope] and through [DB] commits together
// or not at all, and a message id takes effect once. A handler may run more than once, so give a
// call to the outside world the [Scope.IdempotencyKey].
//
// A handler that fails or panics is tried again by its [Retry] policy, and the message then becomes
// a dead letter in the store. Code outside handlers sends through the [Bus], or through a [Client]
// if the process receives nothing.
package handler
