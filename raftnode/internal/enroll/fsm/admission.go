package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/transport"
)

// AnswerClaim is the job in which a member answers a node's request for a seat, in
// [Done.Response]. The roster decides whether the node is wanted. This job adds the checks that
// need the network: that the node's address works, and that no other process runs under its name.
type AnswerClaim struct{ Request *wire.JoinRequest }

func (job AnswerClaim) start(t *task) {
	t.answerClaim(job.Request, func(response *wire.JoinResponse) { t.finish(Done{Response: response}) })
}

// waitingForSeat precedes the roster's explanation of why a node is not admitted.
const waitingForSeat = "a place in the cluster: "

var errNotCommitted = errors.New("the cluster to commit this node's request for a seat")

// admission is the state of a member that is answering one node's request for a seat.
type admission struct {
	*task
	request *wire.JoinRequest
	claim   *wire.Claim
	reply   func(*wire.JoinResponse)
	// holdUntil is when the member stops waiting for the roster to change, and answers.
	holdUntil time.Time
	// protocol is the cluster's. It is zero until the member has caught up with the log.
	protocol uint32
}

// undecided tells the claimant to try again, or to try another member. Err says what it is waiting for.
func (a *admission) undecided(err error) { a.reply(&wire.JoinResponse{Failure: rsm.EncodeError(err)}) }

// refuse tells the claimant to stop.
func (a *admission) refuse(err error) {
	a.turnAway(rsm.Reason(err), &wire.JoinResponse{Refusal: rsm.EncodeError(err)})
}

// turnAway replies with a response that gives the claimant no seat. If that is a newcomer, it first
// tries to record the reason in the log. A newcomer may keep asking, so the reason must not vary
// from one attempt to the next.
func (a *admission) turnAway(reason string, response *wire.JoinResponse) {
	roster := a.local.Roster
	seated := roster.Claim(rsm.Seat(a.request.GetSeat())) != nil
	if seated || a.protocol < membersvc.RefusalProtocol || roster.Refusal(a.claim) == reason {
		a.reply(response)
		return
	}
	a.call(ProposeClaim{Claim: a.claim, Refusal: reason}, a.holdTime(), func(Result) { a.reply(response) })
}

// answerClaim validates a claim, and catches up with the log so that the roster is current.
func (t *task) answerClaim(request *wire.JoinRequest, reply func(*wire.JoinResponse)) {
	a := &admission{task: t.within(t.claimTimeout()), request: request, claim: request.GetClaim(), reply: reply}
	_, invalid := hostport.Parse(a.claim.GetAddress())
	if invalid == nil {
		invalid = membersvc.CheckClaim(a.claim)
	}
	switch {
	case !t.local.Serving:
		a.undecided(fmt.Errorf("a member to answer: %s has no seat", t.config.Claim.GetAddress()))
	case !t.Cluster().Same(request.GetCluster()):
		a.undecided(fmt.Errorf("a member to answer: %s is in another cluster or epoch now", t.config.Claim.GetAddress()))
	case invalid != nil:
		a.refuse(invalid)
	case t.raft.CutOff:
		a.noLeader()
	default:
		t.planEarlyDial(a.claim, request.GetNonce())
		a.try(Barrier{}, t.holdTime(), a.noLeader, a.checkVersions)
	}
}

func (a *admission) noLeader() {
	text := "the cluster to have a leader"
	if len(a.local.Roster.Judge(a.claim).Holders) > 0 {
		text += ": a blank disk replaces a member's old one only with a quorum of the other voters; " + recoverAdvice
	}
	a.undecided(errors.New(text))
}

// checkVersions refuses a claimant whose build could not apply the cluster's log.
func (a *admission) checkVersions(r Result) {
	a.protocol = r.Versions.GetProtocol()
	if err := rsm.CheckBuild(r.Versions, a.claim); err != nil {
		a.refuse(err)
		return
	}
	a.holdUntil = a.now.Add(a.holdTime())
	a.evaluate()
}

// evaluate checks a node's request for a seat against the current roster, and answers it, proposes
// it or waits. It runs again whenever the roster changes during that wait, which includes the
// change that the request itself makes.
func (a *admission) evaluate() {
	roster, rosterChanged := a.local.Roster, changed(&a.rosterChanges)
	hold := func(timedOut func()) {
		a.sleep(a.holdUntil.Sub(a.now), rosterChanged, func() {
			if rosterChanged() {
				a.evaluate()
			} else {
				timedOut()
			}
		})
	}
	verdict := roster.JudgeRequest(a.request)
	response := &wire.JoinResponse{Tombstone: verdict.Tombstone, Wanted: verdict.Wanted, Waiting: waitingForSeat + verdict.Waiting}
	switch {
	case verdict.Err != nil:
		a.refuse(verdict.Err)
	case verdict.Seat != 0 && !verdict.Outdated:
		a.reply(&wire.JoinResponse{Seat: uint64(verdict.Seat), Id: roster.Claim(verdict.Seat).GetId()})
	case verdict.Tombstone != nil && verdict.Wanted:
		a.reply(response)
	case verdict.Seat != 0 || verdict.Wanted:
		var holders []rsm.Seat
		for _, holder := range verdict.Holders {
			holders = append(holders, rsm.Seat(holder.GetSeat()))
		}
		a.checkNetwork(verdict.Seat, holders, func() {
			a.propose(holders, func() { hold(func() { a.undecided(errNotCommitted) }) })
		})
	case response.GetWaiting() != a.request.GetWaiting():
		a.reply(response)
	default:
		hold(func() { a.reply(response) })
	}
}

// checkNetwork calls passed if no other process runs as this member, and the node that asks for a
// seat can be reached. Seat is that node's seat, or zero if it has an empty directory. Holders are
// the seats that it would then replace: those that the member had on earlier disks.
func (a *admission) checkNetwork(seat rsm.Seat, holders []rsm.Seat, passed func()) {
	switch {
	case seat == 0:
		a.probeSeats(holders, func(f finding) {
			holder := f.standing.GetClaim()
			id, _ := uuid.FromBytes(holder.GetId())
			a.refuse(rsm.Errorf(membership.ErrNameTaken,
				"%q at %s is the same member as %q (%s), which answered just now at %s; stop that node or choose another name, "+
					"or to move the member, replace it with itself",
				a.claim.GetName(), a.claim.GetAddress(), holder.GetName(), id, f.address))
		}, func() { a.checkAddress(seat, passed) })
	case a.local.Roster.Claim(seat).GetAddress() != a.claim.GetAddress():
		a.probeSeats([]rsm.Seat{seat}, func(f finding) { a.refuse(transport.CloneError(f.standing, f.address)) }, func() { a.checkAddress(seat, passed) })
	default:
		passed()
	}
}

// probeSeats probes every known address of the given seats. It calls running if a process
// other than the claimant answers with one of their disks, and otherwise silent. Recent traffic
// from a seat would prove nothing, since the claimant may be that node restarted on a wiped disk.
func (a *admission) probeSeats(seats []rsm.Seat, running func(finding), silent func()) {
	probes, pending, asked := a.within(a.probeTimeout()), 0, map[string]bool{}
	for _, server := range slices.Concat(a.local.Roster.Servers(), a.local.Peers) {
		seat, address := rsm.Seat(server.GetSeat()), server.GetAddress()
		target := fmt.Sprint(seat, " ", address)
		if !slices.Contains(seats, seat) || asked[target] {
			continue
		}
		asked[target] = true
		pending++
		disk := a.local.Roster.Claim(seat).GetDisk()
		probes.call(Probe{Address: address}, a.probeTimeout(), func(r Result) {
			if pending--; r.Err == nil && r.Standing.GetNonce() != a.request.GetNonce() && bytes.Equal(r.Standing.GetClaim().GetDisk(), disk) {
				probes.stop()
				running(finding{address: address, standing: r.Standing})
			}
		})
	}
	probes.await(func() bool { return pending == 0 }, silent)
}

// checkAddress calls usable if the other members can reach the joining node at the address that it
// advertises. Otherwise it tells the node what is wrong with the address.
func (a *admission) checkAddress(seat rsm.Seat, usable func()) {
	address := a.claim.GetAddress()
	unusable := func(format string, args ...any) {
		a.turnAway(fmt.Sprintf("the cluster cannot reach it at its Advertise address, %s, and its own status says why", address),
			&wire.JoinResponse{Waiting: "an Advertise address that the cluster can use: " + fmt.Sprintf(format, args...)})
	}
	if a.aloneOnLoopback(seat, address) {
		unusable("%s is on loopback, and the cluster is not", address)
		return
	}
	a.dialBack(address, a.request.GetNonce(), func(r Result) {
		switch {
		case r.Err != nil:
			unusable("dialling back, %v", r.Err)
		case r.Standing.GetNonce() != a.request.GetNonce():
			unusable("dialling back, %s reached another node, %q", address, r.Standing.GetClaim().GetName())
		default:
			usable()
		}
	})
}

// propose proposes a node's request for a seat. Holders are the seats that the new one would
// replace, and it first waits until the leader reports that none of them answers. This member's own
// probes are not enough, since they may have failed because of one bad link. It calls applied if
// the command was applied, even as a rejection.
func (a *admission) propose(holders []rsm.Seat, applied func()) {
	silent := func() bool {
		seats := a.local.Health.Seats
		return !slices.ContainsFunc(holders, func(seat rsm.Seat) bool { return len(seats) == 0 || seats[seat].Answering })
	}
	a.sleep(a.holdTime(), silent, func() {
		switch {
		case !silent():
			a.undecided(fmt.Errorf("the disk that holds %q to stop answering the leader", a.claim.GetName()))
		case !a.now.Before(a.limit): // The deadline may have cut the probes short.
			a.undecided(errNotCommitted)
		default:
			a.call(ProposeClaim{Claim: a.claim, Silent: holders}, a.claimTimeout(), func(r Result) {
				switch {
				case errors.Is(r.Err, membership.ErrNameTaken): // A clash with an observer's name is only found in Apply.
					a.refuse(r.Err)
				case r.Err != nil && !rsm.IsRejection(r.Err):
					a.undecided(fmt.Errorf("%w: %w", errNotCommitted, r.Err))
				default:
					applied()
				}
			})
		}
	})
}
