package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

// guardless applies every command and reads no guard, as a server of protocol 1 does.
type guardless struct{ rpc.UnimplementedCallsServer }

func (guardless) Propose(context.Context, *wire.ProposeRequest) (*wire.Answer, error) {
	return &wire.Answer{}, nil
}

func TestAServerOfProtocolOneRefusesAFencedCommand(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		calls := rpc.Calls_ServiceDesc
		calls.Methods = slices.DeleteFunc(slices.Clone(calls.Methods), func(m grpc.MethodDesc) bool { return m.MethodName != "Propose" })
		server, listener := grpc.NewServer(), p.listen(serverAddress)
		server.RegisterService(&calls, guardless{})
		var serving sync.WaitGroup
		serving.Go(func() { _ = server.Serve(listener) })
		defer serving.Wait()
		defer server.Stop()

		conn := p.connect(nil)
		if _, err := conn.Propose(t.Context(), rsm.MachineCommand(nil, nil)); err != nil {
			t.Fatalf("a command with no fence: %v", err)
		}
		_, err := conn.Propose(t.Context(), rsm.MachineCommand(nil, []rsm.ProposeOption{rsm.WithFence("lock", 7)}))
		if !errors.Is(err, rsm.ErrIncompatible) || !errors.Is(err, rsm.ErrNotApplied) || errors.Is(err, rsm.ErrOutcomeUnknown) {
			t.Errorf("a command with a fence: %v", err)
		}
	})
}
