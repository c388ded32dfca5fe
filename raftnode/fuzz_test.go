package raftnode_test

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
	"github.com/quorate/quorate/transport"
)

// FuzzProbeAndClaim checks that no probe or claim from an unknown node harms a member, or a node
// that is waiting to join. It uses the in-memory network.
func FuzzProbeAndClaim(f *testing.F) {
	id := []byte("0123456789abcdef")
	for _, name := range []string{"a", "stranger"} {
		claim := &wire.Claim{Name: name, NameKey: name, Id: id, Disk: id, Address: "192.0.2.2:7400", Protocol: wire.Protocol}
		encoded, _ := proto.Marshal(&wire.Standing{
			Claim: claim, Nonce: 1, Seat: 1, Cluster: &wire.Cluster{Id: id}, Founders: []string{name},
			Servers: []*wire.Server{{Seat: 1, Address: "cluster.test"}}, Founding: &wire.Founding{Founders: []*wire.Claim{claim}},
		})
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		stranger := &wire.Standing{}
		if proto.Unmarshal(encoded, stranger) != nil {
			return
		}
		raftnodetest.Run(t, func(t *testing.T, kit *raftnodetest.Cluster) {
			c := cluster{kit, t, within(t, time.Minute)}
			c.Found("a")
			c.Start("waiting")
			network := transport.Network{Insecure: true}
			c.Client("stranger", func(config *client.Config) { network.Dial = config.Dial })
			for _, host := range c.Running() {
				standing, err := network.Probe(c.ctx, c.Address(host), stranger)
				check(t, err)
				conn, err := network.Connect(c.ctx, c.Address(host))
				check(t, err)
				answer, err := conn.Join(c.ctx, &wire.JoinRequest{Cluster: standing.GetCluster(), Claim: stranger.GetClaim(), Nonce: stranger.GetNonce()})
				if conn.Close(); answer.GetSeat() != 0 || errors.Is(err, rsm.ErrInterrupted) {
					t.Fatalf("%s answered %v, %v", host, answer, err)
				}
			}
			c.wantRoster("a")
			c.done(c.members("a").Add(c.ctx, "waiting"))
		})
	})
}
