package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

func issue(t *testing.T, ca pkitest.Pair, name string, role auth.Role) *auth.Credentials {
	t.Helper()
	creds, err := auth.FromConfig(ca.Issue(name, string(role)).Config(ca))
	if err != nil {
		t.Fatal(err)
	}
	return creds
}

// denied sends one request to any method, and reports whether the server denies it.
func denied(t *testing.T, conn *Conn, method string, request proto.Message) bool {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := conn.grpc.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.SendMsg(request) // If this fails, RecvMsg returns the reason.
	err = stream.RecvMsg(&emptypb.Empty{})
	if err != nil && !errors.Is(err, io.EOF) && status.Code(err) != codes.PermissionDenied {
		t.Fatalf("%s: %v", method, err)
	}
	return status.Code(err) == codes.PermissionDenied
}

var roles = []auth.Role{auth.Client, auth.Operator, auth.Peer}

func TestEveryMethodNeedsItsRole(t *testing.T) {
	clients, operators, peers, nobody := roles, roles[1:], roles[2:], roles[3:]
	type request struct {
		message proto.Message
		openTo  []auth.Role
	}
	fixed := func(openTo []auth.Role) []request { return []request{{&emptypb.Empty{}, openTo}} }
	byBody := func(wrap func([]byte) proto.Message) []request {
		return []request{{wrap([]byte(auth.ReadKey)), clients}, {wrap([]byte(auth.ChangeMembers)), operators}, {wrap(nil), nobody}}
	}
	reads := append(
		byBody(func(body []byte) proto.Message { return &wire.ReadRequest{Service: uint32(rsm.Leases), Body: body} }),
		request{&wire.ReadRequest{Service: 99, Body: []byte(auth.ReadKey)}, nobody})
	table := map[string][]request{
		"Stream": fixed(peers), "Data": fixed(peers), "Snapshot": fixed(peers), "Probe": fixed(peers), "Join": fixed(peers),
		"Status": fixed(clients), "Follow": fixed(clients), "Transfer": fixed(operators), "Backup": fixed(operators),
		"Query": reads, "Watch": reads,
		"Propose": byBody(func(body []byte) proto.Message { return &wire.ProposeRequest{Command: &wire.Command{Body: body}} }),
	}
	table["ProposeFenced"] = table["Propose"]
	table["ProposeMany"] = fixed(clients) // Any client may open the stream. Each of its commands is authorized.
	onPipes(t, func(t *testing.T, p *pipes) {
		ca := pkitest.NewCA(t, "ca")
		// A hook that allows everything must not widen a role.
		p.serve(serverAddress, stubHost{}, Access{
			TLS: issue(t, ca, "server", auth.Peer), Authorize: func(context.Context, auth.Request) error { return nil },
		})
		server := NewServer(p.listen("unused:7400"), stubHost{}, Access{})
		defer server.Close()
		for _, role := range roles {
			conn := p.connect(issue(t, ca, "caller", role))
			for service, info := range server.grpc.GetServiceInfo() {
				for _, method := range info.Methods {
					if table[method.Name] == nil {
						t.Errorf("this test does not cover %s", method.Name)
					}
					for _, r := range table[method.Name] {
						if got := denied(t, conn, "/"+service+"/"+method.Name, r.message); got == slices.Contains(r.openTo, role) {
							t.Errorf("%s(%v) by a %s: denied is %t", method.Name, r.message, role, got)
						}
					}
				}
			}
			streaming := p.connect(issue(t, ca, "caller", role))
			for range commandsBeforeStream {
				streaming.noteAnswer(nil)
			}
			synctest.Wait()
			for _, r := range table["Propose"] {
				request, _ := r.message.(*wire.ProposeRequest)
				_, err := streaming.Propose(t.Context(), rsm.Command{Body: request.GetCommand().GetBody()})
				if errors.Is(err, auth.ErrDenied) == slices.Contains(r.openTo, role) || !streaming.shared.accepting.Load() {
					t.Errorf("%v on the stream of a %s gave %v", request, role, err)
				}
			}
		}
	})
}

func TestRoleIsCheckedBeforeTheHook(t *testing.T) {
	allow := func(context.Context, auth.Request) error { return nil }
	refuse := func(context.Context, auth.Request) error { return errors.New("the hook refuses") }
	tls := new(auth.Credentials)
	for _, test := range []struct {
		access Access
		role   auth.Role
		action auth.Action
		want   string
	}{
		{Access{TLS: tls}, auth.Client, auth.WriteKey, "<nil>"},
		{Access{TLS: tls}, "", auth.Connect, "may not connect"},
		{Access{TLS: tls}, auth.Peer, "a later action", "may not"},
		{Access{TLS: tls, Authorize: refuse}, auth.Client, auth.Backup, "the role operator"},
		{Access{TLS: tls, Authorize: allow}, auth.Operator, auth.Replicate, "the role peer"},
		{Access{TLS: tls, Authorize: refuse}, auth.Peer, auth.Replicate, "the hook refuses"},
		{Access{Authorize: allow}, "", auth.Replicate, "<nil>"},
		{Access{Authorize: allow}, "", "", "that kind of request"},
	} {
		err := test.access.decide(t.Context(), auth.Request{Caller: auth.Identity{Role: test.role}, Action: test.action})
		if !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%q by a %q gave %v, want %q", test.action, test.role, err, test.want)
		}
	}
}

// hideSecrets is a hook that refuses everything about a key with "secret" in it, and gets of a key
// with "listed" in it. Its reason quotes the key.
func hideSecrets(_ context.Context, r auth.Request) error {
	if strings.Contains(r.Key, "secret") || strings.Contains(r.Key, "listed") && r.Action == auth.ReadKey {
		return fmt.Errorf("%s is private", r.Key)
	}
	return nil
}

// wantDenial requires err to be nil, or if want is set, a denial that does not name the key.
func wantDenial(t *testing.T, what any, err error, want bool) {
	t.Helper()
	if errors.Is(err, auth.ErrDenied) != want || (err != nil) != want || strings.Contains(fmt.Sprint(err), "secret") {
		t.Errorf("%v gave %v; want denied to be %t, and no key in the error", what, err, want)
	}
}

func TestListingsAndWatchesFailOnAKeyThatTheHookRefuses(t *testing.T) {
	for key, want := range map[string]bool{"public": false, "listed": false, "secret": true} {
		onPipes(t, func(t *testing.T, p *pipes) {
			page := encode(&wire.KVPage{Entries: []*wire.KVEntry{{Key: []byte("a")}, {Key: []byte(key)}}})
			events := encode(&wire.KVEvents{Events: []*wire.KVEvent{{Key: []byte("a")}, {Key: []byte(key)}}})
			host := stubHost{query: func(rsm.Query) ([]byte, error) { return page, nil }, events: [][]byte{events}}
			p.serve(serverAddress, host, Access{Authorize: hideSecrets})
			conn := p.connect(nil)

			got, err := conn.Query(t.Context(), rsm.Query{Service: rsm.KV, Body: encode(&wire.KVQuery{Kind: wire.KVQuery_KIND_LIST})})
			if wantDenial(t, "listing "+key, err, want); bytes.Equal(got, page) == want {
				t.Errorf("listing %s returned %q", key, got)
			}
			for got, err := range conn.Watch(t.Context(), rsm.Watch{Service: rsm.KV, Body: []byte(auth.ReadPrefix)}) {
				if len(got) > 0 || err != nil {
					if wantDenial(t, "watching "+key, err, want); bytes.Equal(got, events) == want {
						t.Errorf("watching %s returned %q", key, got)
					}
					break
				}
			}
		})
	}
}

func TestListingOfALeaseSkipsPagesThatTheHookEmpties(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		pagesAfter := map[string][]string{"": {"a-secret", "b-secret"}, "b-secret": {"c", "d-secret"}}
		p.serve(serverAddress, stubHost{query: func(query rsm.Query) ([]byte, error) {
			q, page := &wire.KVQuery{}, &wire.KVPage{More: true}
			err := proto.Unmarshal(query.Body, q)
			for _, key := range pagesAfter[string(q.GetAfter())] {
				page.Entries = append(page.Entries, &wire.KVEntry{Key: []byte(key)})
			}
			return encode(page), err
		}}, Access{Authorize: hideSecrets})
		got, err := p.connect(nil).Query(t.Context(), rsm.Query{Service: rsm.KV, Body: encode(&wire.KVQuery{Kind: wire.KVQuery_KIND_LEASED})})
		if want := encode(&wire.KVPage{More: true, Entries: []*wire.KVEntry{{Key: []byte("c")}}}); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestAnswerThatDoesNotDecodeIsNotSent(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := stubHost{query: func(rsm.Query) ([]byte, error) { return []byte("\xffsecret"), nil }}
		p.serve(serverAddress, host, Access{Authorize: hideSecrets})
		got, err := p.connect(nil).Query(t.Context(), rsm.Query{Service: rsm.KV, Body: encode(&wire.KVQuery{Kind: wire.KVQuery_KIND_LIST})})
		if err == nil || len(got) > 0 {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestHookIsAskedAboutWhatACommandRevealsOrAffects(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		var asked auth.Action
		var use func(command rsm.Command, key string) error
		p.serve(serverAddress, stubHost{propose: func(_ context.Context, command rsm.Command) error { return use(command, string(command.Body)) }},
			Access{Authorize: func(ctx context.Context, r auth.Request) error {
				if r.Key != "" {
					asked = cmp.Or(asked, r.Action)
				}
				return hideSecrets(ctx, r)
			}})
		conn := p.connect(nil)
		for action, f := range map[auth.Action]func(rsm.Command, string) error{
			auth.WriteKey: func(c rsm.Command, key string) error { return c.Permit(rsm.Reference{Service: rsm.KV, Name: key}) },
			auth.Observe: func(c rsm.Command, key string) error {
				return c.Permit(rsm.Reference{Service: rsm.Membership, Name: key})
			},
			auth.ReadKey: func(c rsm.Command, key string) error {
				return c.Allow(rsm.Inspection{Access: rsm.Access{Action: auth.WriteKey}, Reveals: []byte(key)})
			},
		} {
			for _, key := range []string{"public", "secret"} {
				use, asked = f, ""
				_, err := conn.Propose(t.Context(), rsm.Command{Body: []byte(key)})
				if wantDenial(t, action, err, key == "secret"); asked != action {
					t.Errorf("the hook was asked about %q, want %q", asked, action)
				}
			}
		}
	})
}

func TestCallerIsIdentifiedByItsCertificateAndNotByWhatItSends(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		ca, commands := pkitest.NewCA(t, "ca"), make(chan rsm.Command, 1)
		host := stubHost{propose: func(_ context.Context, command rsm.Command) error { commands <- command; return nil }}
		p.serve(serverAddress, host, Access{TLS: issue(t, ca, "server", auth.Peer), Authorize: hideSecrets})
		// Each call is made with a new certificate.
		propose := func(name string, guard *wire.Guard) rsm.Command {
			if _, err := p.connect(issue(t, ca, name, auth.Client)).Propose(t.Context(), rsm.Command{Client: "alice", Guard: guard}); err != nil {
				t.Fatal(err)
			}
			return <-commands
		}
		alice := propose("alice", nil)
		renewed, bob := propose("alice", nil), propose("bob", alice.Guard)
		if !proto.Equal(alice.Guard, renewed.Guard) || proto.Equal(alice.Guard, bob.Guard) || bob.Client != "bob (client)" {
			t.Errorf("alice has the guards %v and %v; bob has %v, and the name %q", alice.Guard, renewed.Guard, bob.Guard, bob.Client)
		}
	})
}

func TestStatusDescribesNoCommandOnANodeWithAHook(t *testing.T) {
	for want, access := range map[string]Access{"took 1s; put of a secret key": {}, "took 1s": {Authorize: hideSecrets}} {
		onPipes(t, func(t *testing.T, p *pipes) {
			p.serve(serverAddress, stubHost{}, access)
			if s, err := p.connect(nil).Status(t.Context(), ""); s.GetLastSlowApply() != want {
				t.Errorf("got %v, %v; want %q", s, err, want)
			}
		})
	}
}

func TestRefusalsAreLoggedOncePerHostAndUpToALimitInEachPeriod(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var out strings.Builder
		refusals := &refusalLog{log: slog.New(slog.NewTextHandler(&out, nil))}
		for _, step := range []struct {
			after        time.Duration
			hosts, lines int
		}{{0, 2, 2}, {0, 100, refusalsPerPeriod - 2}, {refusalPeriod + 1, 1, 1}} {
			time.Sleep(step.after)
			out.Reset()
			for i := range 3 * step.hosts {
				refusals.note("refused", &net.TCPAddr{IP: net.IPv4(192, 0, 2, byte(i/3)), Port: i}, io.EOF)
			}
			if got := strings.Count(out.String(), "\n"); got != step.lines {
				t.Errorf("%+v logged %d lines", step, got)
			}
		}
	})
}
