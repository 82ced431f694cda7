package dotnet_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/sagabus/sagabus/transport/dotnet"
)

func Example() {
	var invoice struct {
		Issued dotnet.DateTime
		Terms  dotnet.TimeSpan
		Amount dotnet.Decimal
	}
	body := `{"Issued":"2024-02-29T13:14:15.12","Terms":"30.00:00:00","Amount":1234.50}`
	if err := json.Unmarshal([]byte(body), &invoice); err != nil {
		log.Fatal(err)
	}
	due := invoice.Issued.Time.Add(time.Duration(invoice.Terms))
	fmt.Println(invoice.Amount, "is due on", due.Format(time.DateOnly))

	written, err := json.Marshal(invoice)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(written))
	// Output:
	// 1234.50 is due on 2024-03-30
	// {"Issued":"2024-02-29T13:14:15.12","Terms":"30.00:00:00","Amount":1234.50}
}
