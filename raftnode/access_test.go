package raftnode_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

var (
	everyRole = []auth.Role{auth.Client, auth.Operator, auth.Peer}
	operators = []auth.Role{auth.Operator, auth.Peer}
	peersOnly = []auth.Role{auth.Peer}
	noRole    = []auth.Role{}
)

// openTo lists every RPC, and every kind of request that one can carry, with the
// roles that may make it. A new one goes here, and in its service's Inspect or in transport/authorize.go.
var openTo = map[string][]auth.Role{
	"Peer/Stream":    peersOnly,
	"Peer/Data":      peersOnly,
	"Peer/Snapshot":  peersOnly,
	"Peer/Probe":     peersOnly,
	"Peer/Join":      peersOnly,
	"Calls/Status":   everyRole,
	"Calls/Follow":   everyRole,
	"Calls/Transfer": operators,
	"Calls/Backup":   operators,

	"Calls/Propose membership request":     operators,
	"Calls/Propose membership cancel":      operators,
	"Calls/Propose membership policy":      operators,
	"Calls/Propose membership policy_swap": operators,
	"Calls/Propose membership observer":    everyRole,
	"Calls/Propose membership pruning":     noRole,
	"Calls/Propose membership admission":   noRole,
	"Calls/Propose membership refusal":     noRole,
	"Calls/Propose membership departure":   noRole,
	"Calls/Propose membership handovers":   noRole,
	"Calls/Propose membership step":        noRole,
	"Calls/Propose membership advice":      noRole,
	"Calls/Propose lease KIND_GRANT":       everyRole,
	"Calls/Propose lease KIND_RENEW":       everyRole,
	"Calls/Propose lease KIND_REVOKE":      everyRole,
	"Calls/Propose lease KIND_REAP":        noRole,
	"Calls/Propose lease KIND_TICK":        noRole,
	"Calls/Propose kv KIND_PUT":            everyRole,
	"Calls/Propose kv KIND_DELETE":         everyRole,
	"Calls/Propose membership of no kind":  noRole,
	"Calls/Propose lease KIND_UNSPECIFIED": noRole,
	"Calls/Propose kv KIND_TXN":            everyRole,
	"Calls/Propose kv KIND_TRIM":           operators,
	"Calls/Propose kv KIND_UNSPECIFIED":    noRole,
	"Calls/Propose machine":                everyRole,
	"Calls/Propose core":                   noRole,
	"Calls/Propose service 200":            noRole,

	"Calls/Query membership roster":           everyRole,
	"Calls/Query membership everyone_after":   everyRole,
	"Calls/Query membership operation":        everyRole,
	"Calls/Query membership operations_after": everyRole,
	"Calls/Query membership dry_run":          everyRole,
	"Calls/Query membership policy":           everyRole,
	"Calls/Query membership can_stop":         everyRole,
	"Calls/Query membership voter":            everyRole,
	"Calls/Query lease KIND_LOOKUP":           everyRole,
	"Calls/Query lease KIND_KEYS":             everyRole,
	"Calls/Query lease KIND_LIST":             everyRole,
	"Calls/Query kv KIND_GET":                 everyRole,
	"Calls/Query kv KIND_LEASED":              everyRole,
	"Calls/Query kv KIND_LIST":                everyRole,
	"Calls/Query membership of no kind":       noRole,
	"Calls/Query lease KIND_UNSPECIFIED":      noRole,
	"Calls/Query kv KIND_TXN":                 everyRole,
	"Calls/Query kv KIND_HISTORY":             everyRole,
	"Calls/Query kv KIND_UNSPECIFIED":         noRole,
	"Calls/Query machine":                     everyRole,
	"Calls/Query core":                        operators,
	"Calls/Query service 200":                 noRole,

	"Calls/Watch membership operation":  everyRole,
	"Calls/Watch membership observer":   everyRole,
	"Calls/Watch membership roster":     everyRole,
	"Calls/Watch kv":                    everyRole,
	"Calls/Watch membership of no kind": noRole,
	"Calls/Watch machine":               noRole,
	"Calls/Watch lease":                 noRole,
	"Calls/Watch core":                  noRole,
	"Calls/Watch service 200":           noRole,
}

// carried lists the request types that each service receives through the RPCs that all services
// share. The other services' bodies have no kinds.
var carried = map[string]map[rsm.ServiceID]proto.Message{
	"Calls/Propose": {rsm.Membership: &wire.MembershipCommand{}, rsm.Leases: &wire.LeaseCommand{}, rsm.KV: &wire.KVCommand{}},
	"Calls/Query":   {rsm.Membership: &wire.MembershipQuery{}, rsm.Leases: &wire.LeaseQuery{}, rsm.KV: &wire.KVQuery{}},
	"Calls/Watch":   {rsm.Membership: &wire.MembershipWatch{}},
}

// everyService lists the service IDs, followed by one that does not exist.
var everyService = []rsm.ServiceID{rsm.Core, rsm.Membership, rsm.Leases, rsm.KV, rsm.Machine, 200}

// rawCall is one RPC with its first message.
type rawCall struct {
	path    string
	message proto.Message
}

// everyCall reads the protocol's own descriptors, so that it misses nothing.
func everyCall(t *testing.T) map[string]rawCall {
	calls := map[string]rawCall{}
	protoregistry.GlobalFiles.RangeFilesByPackage("quorate", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				name := fmt.Sprintf("%s/%s", service.Name(), method.Name())
				if carried[name] == nil {
					calls[name] = rawCall{"/quorate." + name, dynamicpb.NewMessage(method.Input())}
					continue
				}
				for _, id := range everyService {
					for kind, body := range everyKind(t, carried[name][id]) {
						var message proto.Message = &wire.ReadRequest{Service: uint32(id), Body: body}
						if method.Name() == "Propose" {
							message = &wire.ProposeRequest{Command: &wire.Command{Service: uint32(id), Body: body}}
						}
						calls[fmt.Sprint(name, " ", id, kind)] = rawCall{"/quorate." + name, message}
					}
				}
			}
		}
		return true
	})
	// These have the same handler as Propose, which package transport tests.
	delete(calls, "Calls/ProposeFenced")
	delete(calls, "Calls/ProposeMany")
	// A transfer to any other seat would block.
	calls["Calls/Transfer"] = rawCall{calls["Calls/Transfer"].path, &wire.TransferRequest{To: 1}}
	return calls
}

// everyKind returns a body for each case of a message's "kind", be that an enum
// or a oneof.
func everyKind(t *testing.T, carrier proto.Message) map[string][]byte {
	if carrier == nil {
		return map[string][]byte{"": nil}
	}
	bodies := map[string][]byte{}
	add := func(name protoreflect.Name, field protoreflect.FieldDescriptor, value protoreflect.Value) {
		m := carrier.ProtoReflect().New()
		m.Set(field, value)
		body, err := proto.Marshal(m.Interface())
		check(t, err)
		bodies[" "+string(name)] = body
	}
	descriptor := carrier.ProtoReflect().Descriptor()
	if field := descriptor.Fields().ByName("kind"); field != nil {
		for i := range field.Enum().Values().Len() {
			value := field.Enum().Values().Get(i)
			add(value.Name(), field, protoreflect.ValueOfEnum(value.Number()))
		}
		return bodies
	}
	bodies[" of no kind"] = nil
	cases := descriptor.Oneofs().ByName("kind").Fields()
	for i := range cases.Len() {
		add(cases.Get(i).Name(), cases.Get(i), carrier.ProtoReflect().NewField(cases.Get(i)))
	}
	return bodies
}

// try makes a call, and returns OK if a handler answered it in any way.
func (c rawCall) try(ctx context.Context, conn *grpc.ClientConn) (codes.Code, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, c.path)
	if err == nil {
		_, _ = stream.SendMsg(c.message), stream.CloseSend() // RecvMsg has the reason for a failure.
		if err = stream.RecvMsg(&emptypb.Empty{}); errors.Is(err, io.EOF) {
			err = nil
		}
	}
	return status.Code(err), err
}

func credsOf(t *testing.T, own pkitest.Pair, trusted ...pkitest.Pair) *auth.Credentials {
	t.Helper()
	creds, err := auth.FromConfig(own.Config(trusted...))
	check(t, err)
	return creds
}

func TestEveryCallIsOpenToExactlyTheRolesInTheTable(t *testing.T) {
	t.Parallel()
	calls := everyCall(t)
	for name := range calls {
		if openTo[name] == nil {
			t.Errorf("%q is missing from the table", name)
		}
	}
	for name := range openTo {
		if _, exists := calls[name]; !exists {
			t.Errorf("the table has %q, and the protocol does not", name)
		}
	}

	ctx, ca := within(t, time.Minute), pkitest.NewCA(t, "ours")
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: t.TempDir(), TLS: credsOf(t, ca.Issue("a", "peer"), ca)})
	check(t, err)
	defer node.Close()
	check(t, node.Ready(ctx))

	// These callers do not verify the server, and present their certificate whichever CA it asks
	// for.
	showing := func(pair *tls.Certificate) credentials.TransportCredentials {
		return credentials.NewTLS(&tls.Config{
			InsecureSkipVerify:   true, //nolint:gosec // It is the server that is being tested.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil },
		})
	}
	holding := func(p pkitest.Pair) credentials.TransportCredentials { return showing(&p.Config().Certificates[0]) }
	twoRoles := func(c *x509.Certificate) {
		c.Subject.OrganizationalUnit = append(c.Subject.OrganizationalUnit, auth.Peer.Unit())
	}
	for who, creds := range map[auth.Role]credentials.TransportCredentials{
		"plaintext":      insecure.NewCredentials(),
		"no certificate": showing(new(tls.Certificate)),
		"another CA's":   holding(pkitest.NewCA(t, "ours").Issue("x", "peer")),
		"expired":        holding(ca.Issue("x", "peer", pkitest.Expired)),
		"unknown role":   holding(ca.Issue("x", "admin")),
		"two roles":      holding(ca.Issue("x", "client", twoRoles)),
		"leaf as issuer": holding(ca.Issue("x", "client").Issue("y", "peer")),
		auth.Client:      holding(ca.Issue("x", "client")),
		auth.Operator:    holding(ca.Issue("x", "operator")),
		auth.Peer:        holding(ca.Issue("x", "peer")),
	} {
		conn, err := grpc.NewClient("passthrough:///"+node.Status().Address, grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
		check(t, err)
		for name, call := range calls {
			want := codes.Unavailable
			if slices.Contains(openTo[name], who) {
				want = codes.OK
			} else if slices.Contains(everyRole, who) {
				want = codes.PermissionDenied
			}
			if got, err := call.try(ctx, conn); got != want {
				t.Fatalf("%s, as %s: got %v (%v), want %v", name, who, got, err, want)
			}
		}
		check(t, conn.Close())
	}
}
