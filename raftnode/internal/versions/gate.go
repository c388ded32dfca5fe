// Package versions keeps the log free of commands that some seat cannot apply.
//
// The cluster stores the protocol version, and the name and version of the user's machine.
// A build that does not support them is refused. They are raised by a command in the log,
// which succeeds only if the roster shows that every seat supports the new values. A
// command that needs a higher version is not proposed until then.
package versions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/transport/auth"
)

// Gate is the service that owns the cluster's versions. It runs as [rsm.Core],
// which loads first, so no other service is shown a state that is too new for it.
type Gate struct {
	build   *wire.Claim
	members *membersvc.Service
	log     *slog.Logger

	applied atomic.Pointer[wire.Versions]
	changed rsm.Signal
}

// NewGate returns the gate of a node whose build supports the versions in the given claim.
func NewGate(build *wire.Claim, members *membersvc.Service, log *slog.Logger) *Gate {
	return &Gate{build: build, members: members, log: log}
}

// Applied returns the versions as of the last commit. They never go down.
func (g *Gate) Applied() *wire.Versions { return g.applied.Load() }

// Changed returns a channel that is closed when Applied next changes.
func (g *Gate) Changed() <-chan struct{} { return g.changed.Changed() }

func (g *Gate) publish(versions *wire.Versions) {
	g.applied.Store(versions)
	g.members.ShowVersions(versions)
	g.changed.Notify()
}

// Found writes a new cluster's protocol and machine versions: the highest that all the founders
// support.
func Found(tx *rsm.Tx, record *wire.Founding) error {
	first := &wire.Versions{Protocol: math.MaxUint32, MachineVersion: math.MaxUint32}
	for _, founder := range record.GetFounders() {
		first.Protocol = min(first.GetProtocol(), founder.GetProtocol())
		first.Machine, first.MachineVersion = founder.GetMachine(), min(first.GetMachineVersion(), founder.GetMachineVersion())
	}
	return store(tx.As(rsm.Core), first)
}

func store(core *rsm.Tx, versions *wire.Versions) error {
	encoded, err := proto.Marshal(versions)
	core.Set([]byte(rsm.VersionsKey), encoded)
	return err
}

// Load refuses a state whose versions this build does not support.
func (g *Gate) Load(view *rsm.View) error {
	versions := view.Versions()
	if err := cmp.Or(view.Err(), rsm.CheckBuild(versions, g.build)); err != nil {
		return err
	}
	g.publish(versions)
	return nil
}

// Inspect describes the command that raises the versions. A remote caller may raise only the
// machine's version. That decides which builds may be members, so it needs the permission to change
// membership. A new action would pass every Authorize hook that lists what it refuses.
func (*Gate) Inspect(command []byte) (rsm.Inspection, error) {
	in := rsm.Inspection{Describe: func() string { return "raise the versions" }}
	var asked wire.Versions
	err := rsm.Decode(command, "request to raise the versions", &asked)
	if err == nil && asked.GetProtocol() == 0 && asked.GetMachineVersion() > 0 {
		in.Access.Action = auth.ChangeMembers
	}
	return in, err
}

// QueryAccess allows no query.
func (*Gate) QueryAccess([]byte) rsm.Access { return rsm.Access{} }

// Query refuses every query.
func (*Gate) Query(*rsm.View, []byte) ([]byte, error) { return nil, errors.ErrUnsupported }

// Apply raises the cluster's protocol and machine versions to those in the command. It rejects the
// command unless every server supports the new versions.
func (g *Gate) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	asked, present := &wire.Versions{}, tx.Versions()
	if err := proto.Unmarshal(command, asked); err != nil {
		return nil, err
	}
	raised := &wire.Versions{
		Protocol:       max(present.GetProtocol(), asked.GetProtocol()),
		Machine:        cmp.Or(present.GetMachine(), asked.GetMachine()),
		MachineVersion: max(present.GetMachineVersion(), asked.GetMachineVersion()),
	}
	if proto.Equal(raised, present) {
		return nil, nil
	}
	if behind := seatsBehind(g.members.Applying(), present, raised); len(behind) > 0 {
		return nil, rsm.Rejectf(rsm.ErrIncompatible, "%s; upgrade or remove every such member first", strings.Join(behind, ", "))
	}
	// The roster shows the versions that each node last reported. This node may have been
	// downgraded since, so check its actual build too.
	if err := rsm.CheckBuild(raised, g.build); err != nil {
		return nil, err
	}
	by := tx.Stamp().Caller()
	tx.AfterCommit(func() {
		g.publish(raised)
		g.log.Info("the cluster's versions were raised", "protocol", raised.GetProtocol(),
			"machine", raised.GetMachine(), "version", raised.GetMachineVersion(), "by", by)
	})
	return nil, store(tx, raised)
}

// seatsBehind describes each seat that does not support the raised versions.
func seatsBehind(roster membersvc.RosterView, present, raised *wire.Versions) (behind []string) {
	for _, server := range roster.Servers() {
		switch claim := roster.Claim(rsm.Seat(server.GetSeat())); {
		case rsm.CheckBuild(raised, claim) == nil:
		case raised.GetProtocol() > present.GetProtocol():
			behind = append(behind, fmt.Sprintf("%q has protocol %d", claim.GetName(), claim.GetProtocol()))
		default:
			behind = append(behind, fmt.Sprintf("%q has %s", claim.GetName(), rsm.DescribeMachine(claim.GetMachine(), claim.GetMachineVersion())))
		}
	}
	return behind
}

// Raise asks for the cluster's versions to be at least those given.
func Raise(ctx context.Context, conn rsm.Conn, to *wire.Versions) error {
	body, err := proto.Marshal(to)
	if err == nil {
		_, err = conn.Propose(ctx, rsm.Command{Service: rsm.Core, Body: body, Repeatable: true})
	}
	return err
}

// Lead returns the task that raises the cluster to [wire.DigestProtocol] as soon as every
// seat supports it. No command requires that protocol, so [Gate.Require] might never raise
// it.
func (g *Gate) Lead(rsm.Leadership) []rsm.Task { return []rsm.Task{&raiser{gate: g}} }

type raiser struct {
	gate      *Gate
	proposing bool
}

// Step checks the roster on each HealthChanged event, which comes with every heartbeat.
func (r *raiser) Step(_ rsm.Moment, event rsm.TaskEvent) (rsm.TaskEffects, error) {
	if _, done := event.(rsm.RequestDone); done {
		r.proposing = false
	}
	present := r.gate.Applied()
	if event != (rsm.HealthChanged{}) || r.proposing || present.GetProtocol() >= wire.DigestProtocol {
		return rsm.TaskEffects{}, nil
	}
	wanted := &wire.Versions{Protocol: wire.DigestProtocol}
	if len(seatsBehind(r.gate.members.Applying(), present, wanted)) > 0 {
		return rsm.TaskEffects{}, nil
	}
	r.proposing = true
	command, err := proto.Marshal(wanted)
	return rsm.TaskEffects{Request: &rsm.TaskRequest{Command: command}}, err
}

// Require returns nil once the cluster is at the given protocol, and raises it if
// necessary. Raising on demand lets a build be downgraded until one of its new commands is
// first used.
func (g *Gate) Require(ctx context.Context, conn rsm.Conn, protocol uint32) error {
	if protocol <= g.Applied().GetProtocol() {
		return nil
	}
	err := Raise(ctx, conn, &wire.Versions{Protocol: protocol})
	switch {
	case err == nil:
		return nil
	case rsm.IsRejection(err):
		return rsm.Errorf(rsm.ErrIncompatible, "this request needs protocol %d on every member: %s", protocol, err.Error())
	}
	// Whatever the outcome of the raise, the request itself was never sent.
	return rsm.Unsent(fmt.Errorf("this request needs protocol %d: %w", protocol, err))
}
