package sim

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/internal/versions"
)

// addFenced proposes a command for the ledger that depends on a lock still being held.
func (c *caller) addFenced(fence kv.Fence) {
	if c.finishing() || !c.w.reached(rsm.GuardProtocol) { // Below that protocol, a node would refuse the command.
		return
	}
	_, err := c.Propose(c.ctx, rsm.MachineCommand([]byte("add"), []rsm.ProposeOption{rsm.WithFence(fence.Key, fence.Token)}))
	c.report(err, "propose with token %d", fence.Token)
}

// reached reports whether a running node has seen the cluster reach a protocol.
func (w *world) reached(protocol uint32) bool {
	for _, h := range w.hosts {
		if r := h.replica(); r != nil {
			if gate, _ := r.process.services[rsm.Core].(*versions.Gate); gate.Applied().GetProtocol() >= protocol {
				return true
			}
		}
	}
	return false
}

// fences reports whether the command with a stamp must be refused for its fence. It takes the fence
// from the caller and not from the stamp, so that one which is lost on the way is missed.
func (m *model) fences(stamp rsm.Stamp) bool {
	var fence *wire.KVFence
	if call := m.w.commands.positions[stamp.Position-1].attempt.call; call != nil {
		fence = call.command.Guard.GetFence()
	}
	if fence == nil || m.keys[string(fence.GetKey())].Revision == fence.GetToken() {
		return false
	}
	m.w.count(proposalFenced)
	return true
}
