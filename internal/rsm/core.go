package rsm

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// The records in [Core]'s key space that any service may read.
const (
	CursorKey   = "c" // A [wire.Cursor].
	VersionsKey = "v" // A [wire.Versions].
)

// The prefixes of the records in [Core]'s key space that hold the results for idempotency keys.
const (
	OutcomePrefix = "k"
	ResultPrefix  = "r"
)

// Cursor returns the record of how much of the log has been applied. In a [Tx] the record is out of
// date: use [Tx.Stamp].
func (v *View) Cursor() *wire.Cursor { return readCore(v, CursorKey, &wire.Cursor{}) }

// Versions returns the protocol and machine versions that every seat must support.
func (v *View) Versions() *wire.Versions { return readCore(v, VersionsKey, &wire.Versions{}) }

func readCore[M proto.Message](v *View, key string, record M) M {
	encoded, _ := v.Of(Core).Get([]byte(key))
	if err := proto.Unmarshal(encoded, record); err != nil {
		v.Fail(fmt.Errorf("the state's record %q is damaged: %w", key, err))
	}
	return record
}

// ErrIncompatible means that a build cannot apply a cluster's log, or that a change would
// leave some seat unable to apply it.
var ErrIncompatible = NewError("incompatible", "incompatible machine or version")

// CheckBuild returns an error if the node that made claim could not apply the log of a cluster at
// the given versions. If the cluster's state machine has no name, the node's may have any name, so
// that a program can add a name later.
func CheckBuild(cluster *wire.Versions, claim *wire.Claim) error {
	name, version := cluster.GetMachine(), cluster.GetMachineVersion()
	switch {
	case claim.GetProtocol() < cluster.GetProtocol():
		return Errorf(ErrIncompatible, "the cluster is at protocol %d, and %q was built with protocol %d; build it with a later quorate",
			cluster.GetProtocol(), claim.GetName(), claim.GetProtocol())
	case version == 0: // A cluster with no machine accepts any.
	case claim.GetMachineVersion() == 0 || name != "" && name != claim.GetMachine():
		return Errorf(ErrIncompatible, "the cluster runs %s, and %q has %s; only the program that has the cluster's machine can be a member",
			DescribeMachine(name, version), claim.GetName(), DescribeMachine(claim.GetMachine(), claim.GetMachineVersion()))
	case claim.GetMachineVersion() < version:
		return Errorf(ErrIncompatible, "the cluster runs %s, and %q supports only version %d; upgrade it",
			DescribeMachine(name, version), claim.GetName(), claim.GetMachineVersion())
	}
	return nil
}

// DescribeMachine returns a phrase that identifies a user's machine, for an error message.
func DescribeMachine(name string, version uint32) string {
	switch {
	case version == 0:
		return "no machine"
	case name == "":
		return fmt.Sprintf("an unnamed machine at version %d", version)
	}
	return fmt.Sprintf("the machine %.64q at version %d", name, version)
}
