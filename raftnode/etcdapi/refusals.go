package etcdapi

import (
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func refuse(advice string) error { return status.Error(codes.Unimplemented, "quorate: "+advice) }

var (
	errNoAlarms = refuse(`there are no alarms to raise or disarm; "quorate status" shows what is wrong with a node`)
	errNoHash   = refuse(`no hash is needed: the replicas compare digests all the time, and "quorate status" reports one that differs`)

	errNoLockService     = refuse(`the Lock service is not served; use a client's own lock, such as clientv3's concurrency.Mutex, or "quorate lock"`)
	errNoElectionService = refuse(`the Election service is not served; use a client's own election, such as clientv3's concurrency.Election, or "quorate lock"`)
)

// refusals has the answer to each call of etcd's that has no meaning here. A key is a method, or a service
// for all its other methods.
var refusals = map[string]error{
	pb.Cluster_MemberAdd_FullMethodName:     refuse(`members are added by name; use "quorate add NAME"`),
	pb.Cluster_MemberRemove_FullMethodName:  refuse(`members are removed by name; use "quorate remove NAME"`),
	pb.Cluster_MemberPromote_FullMethodName: refuse(`members are promoted by name; use "quorate promote NAME"`),
	pb.Cluster_MemberUpdate_FullMethodName:  refuse(`a member reports its own address; restart it with "quorate serve --advertise HOST:PORT"`),

	pb.Maintenance_Snapshot_FullMethodName:   refuse(`there is no snapshot in etcd's format; use "quorate backup FILE"`),
	pb.Maintenance_Defragment_FullMethodName: refuse("no defragmentation is needed: the storage engine frees space in the background"),
	pb.Maintenance_Hash_FullMethodName:       errNoHash,
	pb.Maintenance_HashKV_FullMethodName:     errNoHash,
	pb.Maintenance_Downgrade_FullMethodName:  refuse(`etcd's versions do not apply; "quorate members" shows the versions that the cluster runs`),

	// A client that was given a password goes on without it after this error.
	pb.Auth_Authenticate_FullMethodName: rpctypes.ErrGRPCAuthNotEnabled,
	"/etcdserverpb.Auth/":               refuse(`there are no users or passwords: a caller's certificate has its role; use "quorate certs"`),
	"/v3lockpb.Lock/":                   errNoLockService,
	"/v3electionpb.Election/":           errNoElectionService,
}

// refusalOf returns why a method is refused, or nil.
func refusalOf(method string) error {
	if err := refusals[method]; err != nil {
		return err
	}
	return refusals[method[:strings.LastIndex(method, "/")+1]]
}

// refuseUnknown handles each method that is neither served nor in [refusals].
func refuseUnknown(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	return status.Errorf(codes.Unimplemented, "quorate: this port serves etcd's v3 API, which has no method %.200q; "+
		"the quorate command and the Go client use the node's own port", method)
}
