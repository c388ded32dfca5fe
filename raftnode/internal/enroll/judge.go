package enroll

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/transport"
)

// Seated is a node that is running on its seat.
type Seated struct {
	Replica Replica
	Mesh    *transport.Mesh
}

// Replica is what enrolment needs of the node's copy of the log.
type Replica interface {
	rsm.Conn
	// Barrier returns once everything committed before it has been applied.
	Barrier(ctx context.Context) error
	// Leader returns zero while none is known, and cutOff once that has been
	// so for an election timeout.
	Leader() (leader rsm.Seat, cutOff bool)
	// LeaderChanged returns a channel that is closed when either next changes.
	LeaderChanged() <-chan struct{}
}

// aPlace leads into the roster's own words for why a disk is not wanted.
const aPlace = "a place in the cluster: "

func failed(err error) *wire.JoinResponse  { return &wire.JoinResponse{Failure: rsm.EncodeError(err)} }
func refused(err error) *wire.JoinResponse { return &wire.JoinResponse{Refusal: rsm.EncodeError(err)} }

// Judge answers a claim. The roster's rules say whether the disk is wanted; this
// adds what only the network can show: that its address works, and that nobody
// else is running under its name.
func (e *Enroller) Judge(ctx context.Context, node Seated, request *wire.JoinRequest) *wire.JoinResponse {
	claim := request.GetClaim()
	if !e.Cluster().Same(request.GetCluster()) {
		return failed(fmt.Errorf("a member to answer: %s is in another cluster or epoch now", e.Claim.GetAddress()))
	}
	if _, err := hostport.Parse(claim.GetAddress()); err != nil {
		return refused(err)
	}
	if err := membership.CheckClaim(claim); err != nil {
		return refused(err)
	}
	ctx, cancel := context.WithTimeout(ctx, e.judgeTimeout())
	defer cancel()
	if err := e.catchUp(ctx, node, claim); err != nil {
		return failed(err)
	}
	if response := e.turnAway(claim); response != nil {
		return response
	}

	hold := time.After(e.holdTime())
	for {
		seating, changed := e.Members.Seating()
		verdict := seating.Judge(claim)
		response := &wire.JoinResponse{Tombstone: verdict.Tombstone, Wanted: verdict.Wanted, Waiting: aPlace + verdict.Waiting}
		switch {
		case verdict.Err != nil:
			return refused(verdict.Err)
		case verdict.Seat != 0 && !verdict.Outdated:
			return &wire.JoinResponse{Seat: uint64(verdict.Seat), Id: seating.Claim(verdict.Seat).GetId()}
		case verdict.Tombstone != nil && verdict.Wanted:
			return response
		case verdict.Seat != 0 || verdict.Wanted:
			if response := e.admit(ctx, node, seating, verdict, request); response != nil {
				return response
			}
			response = failed(errors.New("the cluster to take its claim"))
		case response.GetWaiting() != request.GetWaiting():
			return response
		}
		select {
		case <-changed:
		case <-hold:
			return response
		case <-ctx.Done():
			return response
		}
	}
}

// catchUp makes sure that a claim is judged on the present roster.
func (e *Enroller) catchUp(ctx context.Context, node Seated, claim *wire.Claim) error {
	if _, cutOff := node.Replica.Leader(); !cutOff {
		ctx, cancel := context.WithTimeout(ctx, e.holdTime())
		defer cancel()
		if node.Replica.Barrier(ctx) == nil {
			return nil
		}
	}
	if seating, _ := e.Members.Seating(); len(seating.Judge(claim).Holders) > 0 {
		return errors.New("the cluster to have a leader: a blank disk takes over a seat only with a quorum of the other voters; " + recoverAdvice)
	}
	return errors.New("the cluster to have a leader")
}

// admit commits a claim that the roster would take, if the network agrees. It
// returns nil if the claim should be judged again.
func (e *Enroller) admit(ctx context.Context, node Seated, seating wiring.Seating, verdict wiring.Verdict, request *wire.JoinRequest) *wire.JoinResponse {
	claim := request.GetClaim()
	var holders []rsm.Seat
	for _, holder := range verdict.Holders {
		holders = append(holders, rsm.Seat(holder.GetSeat()))
	}

	moved := verdict.Seat != 0 && seating.Claim(verdict.Seat).GetAddress() != claim.GetAddress()
	if moved {
		if at := e.answersFor(ctx, node, seating, []rsm.Seat{verdict.Seat}, request.GetNonce()); at != nil {
			return refused(transport.CloneError(at.standing, at.address))
		}
	} else if at := e.answersFor(ctx, node, seating, holders, request.GetNonce()); at != nil {
		holder := at.standing.GetClaim()
		id, _ := uuid.FromBytes(holder.GetId())
		return refused(rsm.Errorf(membership.ErrNameTaken,
			"%q at %s is the same member as %q (%s), which answered just now at %s; stop that node or choose another name, "+
				"or to move the member, replace it with itself",
			claim.GetName(), claim.GetAddress(), holder.GetName(), id, at.address))
	}
	if moved || verdict.Seat == 0 {
		if err := e.checkAddress(ctx, seating, verdict.Seat, request); err != nil {
			return &wire.JoinResponse{Waiting: fmt.Sprintf("an Advertise address that the cluster can use: %v", err)}
		}
	}
	if !e.awaitSilence(ctx, holders) {
		return failed(fmt.Errorf("the disk that holds %q to stop answering the leader", claim.GetName()))
	}
	if ctx.Err() != nil { // The probes may have been cut short.
		return failed(errors.New("the cluster to take its claim"))
	}

	err := e.Members.Admit(ctx, node.Replica, claim, holders)
	if errors.Is(err, membership.ErrNameTaken) { // Only apply knows the observers' names.
		return refused(err)
	}
	if err != nil && !rsm.IsRejection(err) {
		return failed(fmt.Errorf("the cluster to take its claim: %w", err))
	}
	return nil
}

// answersFor probes the given seats now, and returns one that is answered by a
// process other than the claimant's. A recent contact would prove nothing: the
// claimant may be that very process, restarted on a wiped disk.
func (e *Enroller) answersFor(ctx context.Context, node Seated, seating wiring.Seating, seats []rsm.Seat, claimant uint64) *finding {
	ctx, cancel := context.WithTimeout(ctx, e.probeTimeout())
	defer cancel()
	var (
		wg    sync.WaitGroup
		once  sync.Once
		found *finding
		asked = map[string]bool{}
	)
	for _, server := range slices.Concat(seating.Servers(), node.Mesh.Known()) {
		seat, address := rsm.Seat(server.GetSeat()), server.GetAddress()
		if key := fmt.Sprint(seat, address); slices.Contains(seats, seat) && !asked[key] {
			asked[key] = true
			wg.Go(func() {
				standing, err := e.Network.Probe(ctx, address, nil)
				if err == nil && standing.GetNonce() != claimant && bytes.Equal(standing.GetClaim().GetDisk(), seating.Claim(seat).GetDisk()) {
					once.Do(func() { found = &finding{address: address, standing: standing} })
					cancel()
				}
			})
		}
	}
	wg.Wait()
	return found
}

// awaitSilence reports whether the leader, too, finds that the seats have stopped
// answering. That this node's probe failed may be the fault of one link.
func (e *Enroller) awaitSilence(ctx context.Context, seats []rsm.Seat) bool {
	ctx, cancel := context.WithTimeout(ctx, e.holdTime())
	defer cancel()
	for {
		health, changed := e.Health()
		if !slices.ContainsFunc(seats, func(seat rsm.Seat) bool { return len(health.Seats) == 0 || health.Seats[seat].Answering }) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// checkAddress keeps an address that the others could not use out of the roster.
func (e *Enroller) checkAddress(ctx context.Context, seating wiring.Seating, seat rsm.Seat, request *wire.JoinRequest) error {
	address := request.GetClaim().GetAddress()
	for _, server := range seating.Servers() {
		if rsm.Seat(server.GetSeat()) != seat && hostport.IsLoopback(address) && !hostport.IsLoopback(server.GetAddress()) {
			return fmt.Errorf("%s is on loopback, and the cluster is not", address)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, e.probeTimeout())
	defer cancel()
	standing, err := e.Network.Probe(ctx, address, nil)
	if err != nil {
		return fmt.Errorf("dialling back, %w", err)
	}
	if standing.GetNonce() != request.GetNonce() {
		return fmt.Errorf("dialling back, %s reached another node, %q", address, standing.GetClaim().GetName())
	}
	return nil
}
