package etcdapi

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/google/uuid"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// etcdID returns the number by which etcd's clients know a cluster or a member.
func etcdID(id uuid.UUID) uint64 {
	return binary.BigEndian.Uint64(id[:8]) ^ binary.BigEndian.Uint64(id[8:])
}

// header returns the header of a response that is as of a revision.
func (s *server) header(revision uint64) *pb.ResponseHeader {
	c := s.front.Condition()
	return &pb.ResponseHeader{ClusterId: etcdID(c.Cluster), MemberId: etcdID(c.Member), Revision: int64(revision), RaftTerm: c.Term}
}

// latestHeader returns a header with the latest revision that this node has applied.
func (s *server) latestHeader() *pb.ResponseHeader { return s.header(s.front.Revision()) }

// beginRevisions makes sure that the cluster has a revision from which etcd's clients can read and watch, even if
// it has never had a key. To them zero means "the latest", and kube-apiserver refuses a listing that has it.
func (s *server) beginRevisions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	requests, history := (*kvproto.Client)(s.node.KV()), &wire.KVHistory{}
	err := requests.Ask(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_HISTORY}, true, history)
	if err != nil || history.GetHead().GetEtcd() {
		return err
	}
	_, err = requests.Propose(ctx, trimCommand(&wire.KVTrim{Begin: true}), "")
	if errors.Is(err, rsm.ErrIncompatible) {
		return nil // Each write will tell its caller which member to upgrade.
	}
	return err
}

func trimCommand(trim *wire.KVTrim) *wire.KVCommand {
	return &wire.KVCommand{Kind: wire.KVCommand_KIND_TRIM, Trim: trim}
}
