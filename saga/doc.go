// Package saga runs long-lived processes whose state is a plain struct, driven by messages.
//
//	orderID := correlation.NewKey("order-id", func(o *Order) *string { return &o.ID })
//	checkout := saga.Define("checkout",
//		saga.InitiatedBy(correlation.By(orderID, func(m OrderPlaced) string { return m.OrderID }), placed),
//		saga.HandledBy(correlation.By(orderID, func(m PaymentTaken) string { return m.OrderID }), paid),
//		saga.OnTimeout(overdue),
//	)
//	bus, err := handler.NewBus(config, checkout)
//
// For each message the dispatcher finds the instance, gives the handler its own copy of the data, and
// commits the data together with all that the handler sent. An instance sees one message at a time.
// What a message meets depends on its key:
//
//	The key is   InitiatedBy            HandledBy
//	live         goes to the instance   goes to the instance
//	unknown      starts an instance     is held until an instance takes the key, then dead
//	finished     starts a new one       is late
//	closed       is late                is late
//	empty        is dead                is dead
//
// A key is finished after [Instance.MarkAsComplete], for the retention period, and closed for good
// after [Instance.MarkAsClosed]. A late message goes to [OnLate], or is logged and kept.
package saga
