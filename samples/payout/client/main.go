// Command client publishes the events of the payout sample, from its flags or as they are typed.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/samples/internal/wire"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

func main() {
	flags := wire.Flags{Store: payouts.DefaultStore}
	flags.Register()
	caseNumber := flag.String("case", "", "the case `number`; without it, the client asks")
	letters := flag.String("events", "", "what to publish, such as atp: a (amounts), t (taxes), p (payout method)")

	wire.Main(func(ctx context.Context) error {
		c, err := payouts.Configure(ctx, flags, payouts.SagaQueue)
		if err != nil {
			return err
		}
		defer c.Close()
		client, err := handler.NewClient(handler.ClientConfig{Transport: c.Transport})
		if err != nil {
			return err
		}
		if *caseNumber != "" || *letters != "" {
			return publish(ctx, client, *caseNumber, *letters)
		}
		converse(ctx, client)
		return nil
	})
}

func publish(ctx context.Context, client *handler.Client, caseNumber, letters string) error {
	events, err := payouts.Events(caseNumber, letters)
	if err != nil {
		return err
	}
	for _, event := range events {
		if err := client.Publish(ctx, event); err != nil {
			return err
		}
		fmt.Println("published", payouts.Describe(event))
	}
	return nil
}

// converse asks for cases and events until an empty case number, the end of input or Ctrl-C.
func converse(ctx context.Context, client *handler.Client) {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- input.Text()
		}
	}()
	ask := func(question string) (answer string) {
		fmt.Print(question)
		select {
		case answer = <-lines:
		case <-ctx.Done():
		}
		return strings.TrimSpace(answer)
	}
	for {
		caseNumber := ask("Case number (empty to quit): ")
		if caseNumber == "" {
			return
		}
		letters := ask("Events, any of (a)mounts calculated, (t)axes calculated, (p)ayout method selected: ")
		if err := publish(ctx, client, caseNumber, letters); err != nil {
			fmt.Println("error:", err)
		}
	}
}
