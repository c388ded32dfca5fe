package rsm

// ErrNewEpoch ends the sessions of a node or a client that moves to a new epoch, after the
// cluster was restored or recovered.
var ErrNewEpoch = NewError("new-epoch", "the cluster has gone on in another epoch")

// EpochBeginner is a Service that issues numbers which must never repeat, such as lease
// IDs.
//
// A restore or a forced recovery begins a new epoch from a state that may lack the old
// epoch's last writes. So that state may not show every number that was issued.
type EpochBeginner interface {
	// BeginEpoch runs once, on the epoch's first node, and is followed by Load. The
	// position in tx's stamp is higher than every number issued in the old epoch. The
	// service must continue its own numbers from there.
	BeginEpoch(tx *Tx) error
}
