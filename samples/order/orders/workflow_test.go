package orders_test

import (
	"maps"
	"testing"
	"time"

	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/samples/order/orders"
)

// place starts an order for a teapot and some cups, of which there are one and four in stock.
func place(t *testing.T, cups int) (f *sagatest.Fixture, wantStock func(teapots, cups int)) {
	t.Parallel()
	warehouse := orders.NewWarehouse(map[string]int{"teapot": 1, "cup": 4})
	f = sagatest.New(t, orders.Shop{Warehouse: warehouse, Patience: 24 * time.Hour}.Workflow())
	f.Deliver(orders.PlaceOrder{OrderID: "o-1", Total: 5900, Lines: []orders.Line{{Article: "teapot", Quantity: 1}, {Article: "cup", Quantity: cups}}})
	return f, func(teapots, cups int) {
		t.Helper()
		if got, want := warehouse.Free(), (map[string]int{"teapot": teapots, "cup": cups}); !maps.Equal(got, want) {
			t.Errorf("in stock: %v, want %v", got, want)
		}
	}
}

var payment = orders.PaymentTaken{OrderID: "o-1", PaymentID: "p-1"}

func TestAPaidOrderShipsAndARepeatOfItsPaymentIsNotRefunded(t *testing.T) {
	f, wantStock := place(t, 4)
	request := sagatest.Sent[orders.TakePayment](f).One()
	request.Reply(payment)
	sagatest.Published[orders.OrderShipped](f).One()
	wantStock(0, 0)

	request.Reply(payment)
	sagatest.Sent[orders.RefundPayment](f).None()
	sagatest.Dead[orders.PaymentTaken](f).One()
}

func TestADeclinedPaymentReleasesTheStock(t *testing.T) {
	f, wantStock := place(t, 4)
	sagatest.Sent[orders.TakePayment](f).One().Reply(orders.PaymentDeclined{OrderID: "o-1", Reason: "no funds"})
	sagatest.Published[orders.OrderDropped](f).Are(orders.OrderDropped{OrderID: "o-1", Reason: "payment declined: no funds"})
	wantStock(1, 4)
}

func TestSilenceReleasesTheStockAndALatePaymentIsRefunded(t *testing.T) {
	f, wantStock := place(t, 4)
	f.Advance(24*time.Hour - time.Second)
	wantStock(0, 0)
	f.Advance(time.Second)
	wantStock(1, 4)

	sagatest.Sent[orders.TakePayment](f).One().Reply(payment)
	sagatest.Sent[orders.RefundPayment](f).Are(orders.RefundPayment(payment))
	sagatest.Published[orders.OrderShipped](f).None()
}

func TestALineThatIsSoldOutReleasesThoseBeforeIt(t *testing.T) {
	f, wantStock := place(t, 5)
	sagatest.Published[orders.OrderDropped](f).Are(orders.OrderDropped{OrderID: "o-1", Reason: "sold out: cup"})
	sagatest.Sent[orders.TakePayment](f).None()
	wantStock(1, 4)
}

func TestAnUnpaidOrderCanBeCancelled(t *testing.T) {
	f, wantStock := place(t, 4)
	f.Deliver(orders.CancelOrder{OrderID: "o-1"})
	sagatest.Published[orders.OrderDropped](f).One()
	wantStock(1, 4)
}

func TestThePaymentOfAnOrderThatWasDeletedIsLeftToAPerson(t *testing.T) {
	f, _ := place(t, 4)
	order, err := orders.Shop{}.Workflow().In(f.Store(), sagatest.Queue).Find(t.Context(), orders.OrderID.Is("o-1"))
	if err == nil {
		err = admin.New(f.Store()).DeleteInstance(t.Context(), admin.Actor{Name: "ada", Note: "shipped by hand"}, order.ID, admin.Deletion{})
	}
	if err != nil {
		t.Fatal(err)
	}
	f.Deliver(payment)
	sagatest.Sent[orders.RefundPayment](f).None()
	sagatest.Dead[orders.PaymentTaken](f).One()
}

func TestAShippedOrderIsNotRefundedAYearLater(t *testing.T) {
	f, _ := place(t, 4)
	f.Deliver(payment)
	f.Advance(365 * 24 * time.Hour)
	sagatest.Sent[orders.TakePayment](f).One().Reply(payment)
	f.Deliver(payment)
	sagatest.Sent[orders.RefundPayment](f).None()
	sagatest.Dead[orders.PaymentTaken](f).Exactly(2)
}
