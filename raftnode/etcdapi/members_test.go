package etcdapi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func withURL(url string) func(*raftnode.Config) {
	return func(c *raftnode.Config) { c.Tags = map[string]string{URLTag: url} }
}

func await(t *testing.T, op *membership.Operation) {
	t.Helper()
	if err := op.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestMembersAreListedAndLeadUnderTheIDsInTheirHeaders(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		ctx := t.Context()
		c.Found("a")
		c.Start("b", withURL("http://b.test:2379"))
		c.Start("c", withURL("http://c.test:2379"))
		await(t, must(c.Node("a").Members().Set(ctx, []string{"a", "b"}, []string{"c"})))
		c.Observer("o")
		c.Eventually("o has joined", func() bool { return must(c.Node("c").Members().List(ctx)).Observers == 1 })
		conns, ids := map[string]*grpc.ClientConn{}, map[string]uint64{}
		at := func(name string) pb.MaintenanceClient { return pb.NewMaintenanceClient(conns[name]) }
		for _, name := range []string{"a", "b", "c"} {
			conns[name] = dial(t, serve(t, c.Node(name)))
			s := must(at(name).Status(ctx, &pb.StatusRequest{}))
			ids[name] = s.GetHeader().GetMemberId()
			if s.GetLeader() != ids["a"] || s.GetIsLearner() != (name == "c") || len(s.GetErrors()) > 0 || s.GetDbSize() <= 0 ||
				s.GetRaftTerm() == 0 || s.GetRaftAppliedIndex() == 0 || s.GetRaftIndex() < s.GetRaftAppliedIndex() {
				t.Errorf("the status of %s is %v", name, s)
			}
		}

		var listed []string
		for _, m := range must(pb.NewClusterClient(conns["c"]).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})).GetMembers() {
			listed = append(listed, fmt.Sprint(m.GetName(), m.GetClientURLs(), m.GetIsLearner()))
			if m.GetID() != ids[m.GetName()] || m.GetPeerURLs()[0] != "http://"+c.Address(m.GetName()) {
				t.Errorf("a member is %v", m)
			}
		}
		if slices.Sort(listed); !slices.Equal(listed, []string{"a[] false", "b[http://b.test:2379] false", "c[http://c.test:2379] true"}) {
			t.Errorf("the members are %q", listed)
		}

		move := func(from, to string) error {
			_, err := at(from).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: ids[to]})
			return err
		}
		wantError(t, move("b", "b"), rpctypes.ErrGRPCNotLeader)
		wantError(t, move("a", "c"), rpctypes.ErrGRPCBadLeaderTransferee)
		wantError(t, move("a", "nobody"), rpctypes.ErrGRPCBadLeaderTransferee)
		wantError(t, move("a", "a"), nil)
		wantError(t, move("a", "b"), nil)
		if c.Leader() != "b" {
			t.Errorf("%s leads", c.Leader())
		}
	})
}

func TestWhatHasNoMeaningHereIsRefusedWithAdvice(t *testing.T) {
	withNode(t, func(t *testing.T, _ *raftnode.Node, conn *grpc.ClientConn) {
		ctx := t.Context()
		call := func(method string) error { return conn.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{}) }
		refused := []string{pb.Maintenance_Snapshot_FullMethodName, "/v3lockpb.Lock/Lock", "/v3electionpb.Election/Observe", "/other.Service/Call"}
		for _, service := range []grpc.ServiceDesc{pb.Cluster_ServiceDesc, pb.Maintenance_ServiceDesc, pb.Auth_ServiceDesc} {
			for _, m := range service.Methods {
				if !slices.Contains([]string{"MemberList", "Status", "Alarm", "MoveLeader", "Authenticate"}, m.MethodName) {
					refused = append(refused, "/"+service.ServiceName+"/"+m.MethodName)
				}
			}
		}
		for _, method := range refused {
			s := status.Convert(call(method))
			advice, ours := strings.CutPrefix(s.Message(), "quorate: ")
			if s.Code() != codes.Unimplemented || !ours || !strings.Contains(advice, "quorate ") && !strings.Contains(advice, "is needed") {
				t.Errorf("%s gave %v", method, s)
			}
		}
		wantError(t, call(pb.Auth_Authenticate_FullMethodName), rpctypes.ErrGRPCAuthNotEnabled)

		maintenance := pb.NewMaintenanceClient(conn)
		if r := must(maintenance.Alarm(ctx, &pb.AlarmRequest{})); len(r.GetAlarms()) > 0 || r.GetHeader().GetMemberId() == 0 {
			t.Errorf("the alarms are %v", r)
		}
		_, err := maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE})
		wantError(t, err, errNoAlarms)
		if r := must(healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})); r.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			t.Errorf("the health is %v", r)
		}
	})
}
