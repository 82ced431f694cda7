package workflow_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/sagabus/sagabus/saga/workflow"
)

type Trip struct {
	Nights []string
	Price  int
}

func nights(r *workflow.Run[Trip]) []string { return r.State.Nights }

func say(verb string) func(context.Context, *workflow.Run[Trip]) error {
	return func(_ context.Context, r *workflow.Run[Trip]) error {
		fmt.Println(verb, r.State.Nights[r.Index("nights")])
		return nil
	}
}

func tripRecipe() *workflow.Definition[Trip] {
	ask := func(_ context.Context, r *workflow.Run[Trip]) error {
		fmt.Println("what does", r.InstanceID(), "cost?")
		return nil
	}
	quoted := func(_ context.Context, r *workflow.Run[Trip], price int) error {
		if r.State.Price = price; price > 500 {
			return workflow.Fail("too dear")
		}
		return nil
	}
	recipe, err := workflow.Define(
		workflow.Foreach("nights", nights,
			workflow.Do("book", say("book")).Undo(workflow.Do("cancel", say("cancel"))),
		),
		workflow.Wait("quote", ask, quoted),
	)
	if err != nil {
		log.Fatal(err)
	}
	return recipe
}

// An instance waits as JSON, goes on from there, fails and is undone.
func Example() {
	ctx, recipe := context.Background(), tripRecipe()
	trip := workflow.Instance[Trip]{ID: "trip-1", State: Trip{Nights: []string{"Oslo", "Bergen"}}}
	if err := recipe.Start(ctx, &trip); err != nil {
		log.Fatal(err)
	}
	fmt.Println(trip.Checkpoint.Status, "at", trip.Checkpoint.Step)
	text, _ := json.Marshal(trip)

	var later workflow.Instance[Trip]
	_ = json.Unmarshal(text, &later)
	if err := recipe.Resume(ctx, &later, 900); err != nil {
		log.Fatal(err)
	}
	fmt.Println(later.Checkpoint.Status, "as it is", later.Checkpoint.Failure)
	// Output:
	// book Oslo
	// book Bergen
	// what does trip-1 cost?
	// waiting at quote
	// cancel Bergen
	// cancel Oslo
	// failed as it is too dear
}

func ExampleDefinition_Mermaid() {
	fmt.Print(tripRecipe().Mermaid())
	// Output:
	// flowchart TD
	//   start((start))
	//   s1{{"foreach nights"}}
	//   start --> s1
	//   s2["book"]
	//   s1 --> s2
	//   s3["cancel"]
	//   s2 -.->|"undo"| s3
	//   s2 --> s1
	//   s4["quote"]
	//   s1 -->|"done"| s4
	//   finish((end))
	//   s4 --> finish
}

// A sub-workflow is written for its own state, and can be used wherever that is part of another.
func ExampleSub() {
	type Counter struct{ N int }
	countToThree := workflow.While("count", func(*workflow.Run[Counter]) bool { return true },
		workflow.Do("add", func(_ context.Context, r *workflow.Run[Counter]) error {
			if r.State.N++; r.State.N == 3 {
				return workflow.Break
			}
			return nil
		}),
	)
	type Pair struct{ Left, Right Counter }
	recipe, err := workflow.Define(
		workflow.Sub("left", func(r *workflow.Run[Pair]) *Counter { return &r.State.Left }, countToThree),
		workflow.If("behind", func(r *workflow.Run[Pair]) bool { return r.State.Right.N < r.State.Left.N },
			workflow.Sub("right", func(r *workflow.Run[Pair]) *Counter { return &r.State.Right }, countToThree),
		),
	)
	if err != nil {
		log.Fatal(err)
	}
	var pair workflow.Instance[Pair]
	fmt.Println(recipe.Start(context.Background(), &pair), pair.State)
	// Output: <nil> {{3} {3}}
}
