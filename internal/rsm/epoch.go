package rsm

// ErrNewEpoch ends the sessions of a node or a client that leaves its epoch.
var ErrNewEpoch = NewError("new-epoch", "the cluster has gone on in another epoch")

// EpochBeginner is a Service that gives out numbers which must never repeat.
//
// A restore or a forced recovery begins a new epoch from a state that may lack
// the end of the old one, and so may not know every number that was given out.
type EpochBeginner interface {
	// BeginEpoch runs once, on the one node that the epoch starts with, and
	// Load follows it. The position in tx's stamp is above every number of
	// the old epoch. The service makes its own numbers go on from there.
	BeginEpoch(tx *Tx) error
}
