package orders

// The queues of the two endpoints.
const (
	OrdersQueue   = "orders"
	PaymentsQueue = "payments"
)

// A Line is so many of one article.
type Line struct {
	Article  string
	Quantity int
}

// PlaceOrder starts an order. The total is in cents.
type PlaceOrder struct {
	OrderID string
	Lines   []Line
	Total   int64
	Card    Card
}

// CancelOrder withdraws an order that has not been paid.
type CancelOrder struct{ OrderID string }

// TakePayment asks the payment service for [PaymentTaken] or [PaymentDeclined].
type TakePayment struct {
	OrderID string
	Amount  int64
	Card    Card
}

// PaymentTaken says that the money has moved.
type PaymentTaken struct{ OrderID, PaymentID string }

// PaymentDeclined says that it will not.
type PaymentDeclined struct{ OrderID, Reason string }

// RefundPayment asks the payment service to give a payment back, unless it has already.
type RefundPayment struct{ OrderID, PaymentID string }

// PaymentRefunded says that it has.
type PaymentRefunded struct{ OrderID string }

// OrderAccepted says that an order has begun. It ends as [OrderShipped] or [OrderDropped].
type OrderAccepted struct{ OrderID string }

// OrderShipped says that an order is on its way.
type OrderShipped struct{ OrderID, Tracking string }

// OrderDropped says that an order has come to nothing, and its stock is free again.
type OrderDropped struct{ OrderID, Reason string }

// MessageName implements handler.Message.
func (PlaceOrder) MessageName() string { return "orders.place" }

// MessageName implements handler.Message.
func (CancelOrder) MessageName() string { return "orders.cancel" }

// MessageName implements handler.Message.
func (OrderAccepted) MessageName() string { return "orders.accepted" }

// MessageName implements handler.Message.
func (OrderShipped) MessageName() string { return "orders.shipped" }

// MessageName implements handler.Message.
func (OrderDropped) MessageName() string { return "orders.dropped" }

// MessageName implements handler.Message.
func (TakePayment) MessageName() string { return "payments.take" }

// MessageName implements handler.Message.
func (PaymentTaken) MessageName() string { return "payments.taken" }

// MessageName implements handler.Message.
func (PaymentDeclined) MessageName() string { return "payments.declined" }

// MessageName implements handler.Message.
func (RefundPayment) MessageName() string { return "payments.refund" }

// MessageName implements handler.Message.
func (PaymentRefunded) MessageName() string { return "payments.refunded" }
