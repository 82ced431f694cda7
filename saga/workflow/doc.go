// Package workflow runs a recipe of steps over a typed state. A run can stop at any step that waits,
// and go on from a small [Checkpoint] later and elsewhere. Nothing is replayed, so steps need not be
// deterministic.
//
//	recipe, err := workflow.Define(
//		workflow.Foreach("lines", lines,
//			workflow.Do("reserve", reserve).Undo(workflow.Do("release", release)),
//		),
//		workflow.Wait("payment", askForPayment, recordPayment),
//		workflow.PointOfNoReturn(workflow.Do("ship", ship)),
//	)
//	order := workflow.Instance[Order]{ID: "o-1"}
//	err = recipe.Start(ctx, &order) // it waits at "payment"; store it as JSON
//	err = recipe.Resume(ctx, &order, payment)
//
// The package stores and sends nothing. Package durable runs the same steps on a bus.
//
// What a step's function returns decides what follows:
//
//	nil                             the next step
//	Break, Continue, Return, Stop   leave the loop, its pass, the sub-workflow or the workflow
//	Fail(reason)                    undo the finished steps, newest first
//	any other error                 a fault: drop the instance, and try again from the stored copy
//
// A step's address is made of names, so a recipe may gain steps while instances wait. Renaming, moving
// or removing a step that an instance is at, or has to undo, gives a [MismatchError].
package workflow
