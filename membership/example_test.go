package membership_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/quorate/quorate/membership"
)

// In a program, members comes from a node's or a client's Members method.
var (
	members *membership.Manager
	ctx     = context.Background()
)

func ExampleManager_Replace() {
	// The key makes the request safe to repeat, even after a restart. The new
	// machine may be started before this call or after it.
	op, err := members.Replace(ctx, "app-1", "app-3", membership.WithKey("ticket-4711"))
	if err != nil {
		log.Fatal(err)
	}
	switch err := op.Wait(ctx); {
	case err == nil:
		fmt.Println("app-3 votes, and app-1 can be switched off")
	case errors.Is(err, membership.ErrSuperseded):
		fmt.Println("someone has since asked for something else:", err)
	default:
		log.Fatal(err)
	}
}

func ExampleManager_Add() {
	op, err := members.Add(ctx, "standby-1", membership.AsLearner())
	if err != nil {
		log.Fatal(err)
	}
	patience, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	if err := op.Wait(patience); errors.Is(err, context.DeadlineExceeded) {
		// The error says what is missing. The operation keeps running until cancelled.
		fmt.Println(err)
		if _, err := members.Cancel(ctx, op.Key); err != nil {
			fmt.Println(err)
		}
	}
}

func ExampleManager_Remove() {
	op, err := members.Remove(ctx, "app-2", membership.WithReason("its rack is being retired"))
	if err == nil {
		err = op.Wait(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Set() {
	// From three voters to five, in one change once both newcomers have caught up.
	op, err := members.Set(ctx, []string{"app-0", "app-1", "app-2", "app-3", "app-4"}, nil)
	if err == nil {
		err = op.Wait(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleDryRun() {
	op, err := members.Demote(ctx, "app-2", membership.DryRun())
	if err != nil {
		log.Fatal(err)
	}
	status, err := op.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Effects, "would first wait for", status.WaitingFor)
}

func ExampleOperation_Watch() {
	op, err := members.Operation(ctx, "ticket-4711")
	if err != nil {
		log.Fatal(err)
	}
	for status, err := range op.Watch(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(status.State, status.WaitingFor)
	}
}

func ExampleManager_Watch() {
	addresses := map[[16]byte]string{}
	for event, err := range members.Watch(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		switch event.Type {
		case membership.EventRoster:
			clear(addresses)
			for _, m := range event.Roster.Members {
				addresses[m.ID] = m.Address
			}
		case membership.EventJoined, membership.EventChanged:
			addresses[event.Member.ID] = event.Member.Address
		case membership.EventLeft:
			delete(addresses, event.Member.ID)
		default:
		}
	}
}

func ExampleManager_SetPolicy() {
	// Keep three voters, spread over the zones. A learner replaces any that is silent for five minutes.
	err := members.SetPolicy(ctx, membership.Policy{Open: true, Voters: 3, DeadAfter: 5 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_SetPolicy_leader() {
	// Lead from the east, or else from the west. The tie-breaker leads only while no other voter can.
	err := members.SetPolicy(ctx, membership.Policy{LeaderZones: "east, west", LastResort: "tiebreaker"})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_UpdatePolicy() {
	// The other rules stay as they are, even if someone changes them at the same time.
	_, err := members.UpdatePolicy(ctx, func(p *membership.Policy) { p.Open = false })
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleParseName() {
	name, err := membership.ParseName(" WIN-App02. ")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(name, name.Key())
	// Output: WIN-App02. win-app02
}
