package main

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// read ends in the same state as the other systems' reads: a majority has responded to a message that was
// sent after the read began. VerifyLeader alone does less. It also counts a response to a heartbeat that
// was already under way, so it can take less than a round trip, and can succeed on a leader that was
// deposed before the call. It is therefore repeated until a later heartbeat has been answered. The
// unchecked variant calls it once.
//
// Either is right only on a leader that has applied an entry of its own term, as one has after a put. The
// library leaves that to its user.
func (c *hashicorpCluster) read(_ context.Context, n node, key string) ([]byte, error) {
	leader := c.nodes[n]
	number := leader.transport.reads.Add(1)
	for {
		if err := leader.VerifyLeader().Error(); err != nil {
			return nil, err
		}
		if c.unchecked || leader.transport.confirmed.Load() >= number {
			return leader.state.get(key), nil
		}
	}
}

// confirmingTransport tells which reads began before a heartbeat that has been answered. One follower's
// answer is enough, as reads are measured with three voters.
type confirmingTransport struct {
	*raft.NetworkTransport
	// Reads numbers the reads as they begin. Those up to confirmed have had such an answer.
	reads, confirmed atomic.Uint64
}

func (t *confirmingTransport) AppendEntries(id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	begun := t.reads.Load()
	if err := t.NetworkTransport.AppendEntries(id, to, request, response); err != nil || !response.Success {
		return err
	}
	for {
		if old := t.confirmed.Load(); old >= begun || t.confirmed.CompareAndSwap(old, begun) {
			return nil
		}
	}
}
