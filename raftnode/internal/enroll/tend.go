package enroll

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

// Tend keeps a seated node in touch until ctx ends. While the node has no leader
// it looks for the others; once it has, it brings the roster's record of the
// node up to date. It returns an error only if the node cannot go on, or a
// [SupersededError].
func (e *Enroller) Tend(ctx context.Context, node Seated) error {
	ctx, cancel := context.WithCancel(ctx)
	var checking sync.WaitGroup
	defer checking.Wait()
	defer cancel()
	checking.Go(func() { e.checkSeeds(ctx) })

	for _, server := range e.standing().GetServers() {
		node.Mesh.Greet(rsm.Seat(server.GetSeat()), server.GetAddress())
	}
	var lost time.Time // When the node was first found to have no leader.
	for current := false; ctx.Err() == nil; {
		changed := node.Replica.LeaderChanged()
		if leader, _ := node.Replica.Leader(); leader == 0 {
			lost = cmp.Or(lost, time.Now())
			if newer := e.search(ctx, node, changed); newer != nil && time.Since(lost) >= epochPatience*e.ElectionTimeout {
				return *newer
			}
			pause(ctx, e.retryPause(), changed)
			continue
		}
		lost, e.lastLed = time.Time{}, time.Now()
		e.update(func(r *Report) { r.Waiting = "" })
		if !current {
			var err error
			if current, err = e.refresh(ctx, node); err != nil {
				return err
			}
		}
		if !current {
			pause(ctx, e.ElectionTimeout, changed)
			continue
		}
		select {
		case <-changed:
			e.lastLed = time.Now()
			// Most elections are over before a search could help.
			rsm.Sleep(ctx, e.retryPause())
		case <-ctx.Done():
		}
	}
	return nil
}

// checkSeeds warns of seeds that are members of another cluster. A seated node
// needs no seed to serve, so nothing else would show that it was started on the
// wrong directory, or with the wrong seeds.
func (e *Enroller) checkSeeds(ctx context.Context) {
	if len(e.Seeds) == 0 {
		return
	}
	findings := slices.SortedFunc(e.survey(ctx), func(a, b finding) int { return strings.Compare(a.address, b.address) })
	strangers := e.strangers(findings)
	if strangers == "" || ctx.Err() != nil {
		return
	}
	warning := fmt.Sprintf("this node's directory is of cluster %s, but at its start the seeds disagreed%s; check the seeds and the directory",
		describe(e.Cluster()), strangers)
	e.update(func(r *Report) { r.SeedWarning = warning })
	e.Logger.Warn("a seed belongs to another cluster", "reason", warning)
}

// LookAround is for a node that is the only voter it knows of, before it leads.
// If its directory is a copy, it needs no peer to acknowledge writes, so no peer
// would stop it in time. LookAround fails if the original is running, and returns
// the furthest that any other member has applied, which gives an old copy away.
func (e *Enroller) LookAround(ctx context.Context) (furthest uint64, err error) {
	self := e.onlyVoter()
	if self == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.ElectionTimeout/2)
	defer cancel()
	for f := range e.survey(ctx, self.GetAddress()) {
		switch {
		case f.standing.GetNonce() == e.nonce || !e.Cluster().Same(f.standing.GetCluster()):
		case bytes.Equal(f.standing.GetClaim().GetDisk(), self.GetDisk()):
			return 0, transport.CloneError(f.standing, f.address)
		default:
			furthest = max(furthest, f.standing.GetApplied())
		}
	}
	return furthest, nil
}

// onlyVoter returns the roster's record of this disk if no other has a vote, or nil.
func (e *Enroller) onlyVoter() *wire.Claim {
	seating, _ := e.Members.Seating()
	if all, disk := voters(seating), e.Store.Identity().Disk; len(all) == 1 && bytes.Equal(all[0].GetDisk(), disk[:]) {
		return all[0]
	}
	return nil
}

// search probes the seeds and the roster, and greets every seat that it learns
// of. So a cluster whose every address has changed forms again with no quorum,
// and a node that slept through everything finds the others, or its tombstone.
// If it finds no leader, it returns any newer epoch that the node may follow.
func (e *Enroller) search(ctx context.Context, node Seated, found <-chan struct{}) *SupersededError {
	ctx, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	defer func() { cancel(); <-watched }()
	go func() {
		defer close(watched)
		select {
		case <-found:
			cancel()
		case <-ctx.Done():
		}
	}()

	e.Remember(node.Mesh.Known())
	cluster := e.Cluster()
	var findings []finding
	for f := range e.survey(ctx) {
		findings = append(findings, f)
		if f.standing.GetSeat() == 0 || !cluster.Same(f.standing.GetCluster()) {
			continue
		}
		for _, server := range f.standing.GetServers() {
			if !slices.ContainsFunc(findings, func(f finding) bool { return f.standing.GetSeat() == server.GetSeat() }) {
				node.Mesh.Greet(rsm.Seat(server.GetSeat()), server.GetAddress())
			}
		}
		node.Mesh.Greet(rsm.Seat(f.standing.GetSeat()), f.address)
	}
	if _, cutOff := node.Replica.Leader(); ctx.Err() != nil || !cutOff {
		return nil
	}

	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.address, b.address) })
	seating, _ := e.Members.Seating()
	waiting := diagnose(e.standing(), voters(seating), seating.Joint(), findings) + e.strangers(findings)
	newer := superseded(cluster, findings)
	if newer != nil {
		waiting = fmt.Sprintf("a leader in epoch %d, for at most %d election timeouts: %v", cluster.GetEpoch().GetNumber(), epochPatience, newer)
		if obstacle := e.mayFollow(ctx, *newer); obstacle != "" {
			waiting, newer = fmt.Sprintf("a leader in epoch %d, or an operator: %v; %s", cluster.GetEpoch().GetNumber(), newer, obstacle), nil
		}
	}
	if e.update(func(r *Report) { r.Waiting = waiting }) {
		e.Logger.Warn("waiting", "for", waiting)
	}
	return newer
}

// refresh makes the roster show the node's present name, address, zone and tags,
// and reports whether it does.
func (e *Enroller) refresh(ctx context.Context, node Seated) (current bool, err error) {
	caughtUp, cancel := context.WithTimeout(ctx, e.holdTime())
	defer cancel()
	if node.Replica.Barrier(caughtUp) != nil {
		return false, nil
	}

	claim, warning := e.claim(), ""
	seating, _ := e.Members.Seating()
	listed := seating.Claim(rsm.Seat(e.Store.Identity().Seat))
	if err := seating.Judge(claim).Err; err != nil {
		// A name that is taken must not hold up a new address.
		warning = fmt.Sprintf("this node keeps the name %q: %v", listed.GetName(), err)
		claim.Name, claim.NameKey = listed.GetName(), listed.GetNameKey()
	}
	if seating.Judge(claim).Outdated {
		response := e.submit(ctx, node, claim, claim.GetAddress() != listed.GetAddress())
		switch refusal := rsm.DecodeError(response.GetRefusal()); {
		case errors.Is(refusal, transport.ErrClone):
			return false, refusal
		case response.GetWaiting() != "":
			warning = fmt.Sprintf("the roster keeps the address %s, for want of %s", listed.GetAddress(), response.GetWaiting())
		case response.GetSeat() == 0 || node.Replica.Barrier(caughtUp) != nil:
			return false, nil
		}
	}

	if id := e.Store.Identity(); warning == "" && id.Name != claim.GetName() {
		id.Name = claim.GetName()
		if err := e.Store.SetIdentity(id); err != nil {
			return false, err
		}
	}
	if e.update(func(r *Report) { r.Settled, r.Warning = true, warning }) && warning != "" {
		e.Logger.Warn("the roster's record of this node is out of date", "reason", warning)
	}
	return warning == "", nil
}

// submit has a member judge this node's own claim. A new address goes to another
// member, who dials it back, unless this node is the only voter and no other
// answers: then it dials itself.
func (e *Enroller) submit(ctx context.Context, node Seated, claim *wire.Claim, moved bool) *wire.JoinResponse {
	request := &wire.JoinRequest{Cluster: e.Cluster(), Claim: claim, Nonce: e.nonce}
	if moved {
		for _, server := range node.Mesh.Known() {
			if response, err := e.ask(ctx, server.GetAddress(), request); err == nil {
				return response
			}
		}
		if e.onlyVoter() == nil {
			return nil
		}
	}
	return e.Judge(ctx, node, request)
}
