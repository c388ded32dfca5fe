package etcdapi

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// The release of etcd whose API is served. Clients choose features by it: kube-apiserver asks for watch
// progress only from 3.5.13 on. It does not follow the API module's version, which a program may raise.
const (
	etcdVersion        = "3.7.4"
	etcdClusterVersion = "3.7.0"
)

// maintenanceService is etcd's Maintenance service. Its other calls are in [refusals].
type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	*server
}

func (s maintenanceService) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	if err := clientOf(ctx).caller.Check(ctx, auth.Connect); err != nil {
		return nil, err
	}
	roster, err := s.node.Members().List(ctx, membership.ServersOnly(), membership.Stale())
	if err != nil {
		return nil, err
	}
	size, err := s.front.StateBytes()
	if err != nil {
		return nil, err
	}
	own := s.node.Status()
	response := &pb.StatusResponse{
		Header: s.latestHeader(), Version: etcdVersion, StorageVersion: etcdClusterVersion, DowngradeInfo: &pb.DowngradeInfo{},
		RaftTerm: own.Term, RaftIndex: own.Commit, RaftAppliedIndex: own.Applied, IsLearner: own.State == raftnode.Learner,
		DbSize: size, DbSizeInUse: size, // Tools take a difference as a reason to defragment.
	}
	if i := slices.IndexFunc(roster.Members, func(m membership.Member) bool { return m.Name == roster.Leader }); i >= 0 {
		response.Leader = etcdID(roster.Members[i].ID)
	} else {
		response.Errors = []string{rpctypes.ErrNoLeader.Error()}
	}
	return response, nil
}

func (s maintenanceService) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	if r.GetAction() != pb.AlarmRequest_GET {
		return nil, errNoAlarms
	}
	if err := clientOf(ctx).caller.Check(ctx, auth.Connect); err != nil {
		return nil, err
	}
	return &pb.AlarmResponse{Header: s.latestHeader()}, nil
}

// MoveLeader is accepted only by the leader, as in etcd.
func (s maintenanceService) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	c := clientOf(ctx)
	if err := c.caller.Check(ctx, auth.Transfer); err != nil {
		return nil, err
	}
	if s.node.Status().State != raftnode.Leader {
		return nil, rpctypes.ErrGRPCNotLeader
	}
	roster, err := c.members().List(ctx, membership.ServersOnly())
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(roster.Members, func(m membership.Member) bool { return etcdID(m.ID) == r.GetTargetID() })
	if i < 0 || roster.Members[i].Role != membership.Voter {
		return nil, rpctypes.ErrGRPCBadLeaderTransferee
	}
	if err := c.members().Transfer(ctx, roster.Members[i].ID.String()); err != nil {
		return nil, err
	}
	return &pb.MoveLeaderResponse{}, nil
}
