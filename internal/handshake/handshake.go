// Package handshake decides whether two nodes may exchange Raft messages. It does no I/O: package
// transport uses it for real streams, and the simulator for its model of them.
//
// Every stream between nodes opens with the cluster's ID and epoch, the sender's seat and address, the
// recipient's seat, a random number that identifies the sender's process, and the protocol version. The
// receiver refuses a stream from another cluster or epoch, from a removed seat, or for another recipient,
// before any message reaches Raft. It accepts a seat that is not in its roster, which may be out of date.
//
// When a new process appears on a seat, the receiver probes the seat's address in the roster, and then the
// address that the seat last connected from. If another process answers there for the same seat, the new one
// is a clone. A cluster's only voter can lead without contacting any peer, so before it starts Raft it probes
// its own previous address and its seeds.
package handshake

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// ErrWrongSeat refuses a stream that is addressed to a seat (a Raft node ID) which this node does
// not hold.
var ErrWrongSeat = rsm.NewError("vacated", "the node at this address has no seat")

// RemovedError refuses a peer whose seat (Raft node ID) was removed from the cluster. It does
// not match [rsm.ErrRemoved], which would mean that this node was removed.
type RemovedError struct{ Tombstone *wire.Tombstone }

func (e RemovedError) Error() string {
	return fmt.Sprintf("seat %d was dropped", e.Tombstone.GetSeat())
}

// Refusal returns the reply that refuses a stream for the given reason.
func Refusal(err error) *wire.Reply {
	reply := &wire.Reply{Refusal: rsm.EncodeError(err)}
	if dropped, ok := errors.AsType[RemovedError](err); ok {
		reply.Tombstone = dropped.Tombstone
	}
	return reply
}

// Check returns an error unless this node may exchange frames with another, given the
// handshake messages of both. It checks whether the peer was removed before it checks whom the peer
// meant to reach. So a removed peer learns of its removal even if the node that it dialled has
// since been replaced.
func Check(self, peer *wire.Hello, tombstone func(rsm.Seat) *wire.Tombstone) error {
	ours, theirs := self.GetCluster(), peer.GetCluster()
	switch {
	case peer.GetProtocol() == 0:
		return errors.New("the handshake has no protocol version")
	case !bytes.Equal(ours.GetId(), theirs.GetId()):
		return fmt.Errorf("%s belongs to cluster %q (%x), not to %q (%.16x)",
			self.GetAddress(), ours.GetName(), ours.GetId(), theirs.GetName(), theirs.GetId())
	case !ours.Same(theirs):
		return fmt.Errorf("%s is in another epoch of the cluster (%d; the caller is in %d)",
			self.GetAddress(), ours.GetEpoch().GetNumber(), theirs.GetEpoch().GetNumber())
	case peer.GetSeat() == 0 || peer.GetNonce() == 0:
		return errors.New("the handshake has no seat or no nonce")
	}
	if t := tombstone(rsm.Seat(peer.GetSeat())); t != nil {
		return RemovedError{Tombstone: t}
	}
	if peer.GetRecipient() != self.GetSeat() {
		return rsm.Errorf(ErrWrongSeat, "%s has seat %d, not seat %d", self.GetAddress(), self.GetSeat(), peer.GetRecipient())
	}
	if peer.GetSeat() == self.GetSeat() {
		return rsm.Errorf(ErrWrongSeat, "%s has seat %d, which the caller says is its own", self.GetAddress(), self.GetSeat())
	}
	_, err := hostport.Parse(peer.GetAddress())
	return err
}
