package enroll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// join presses the directory's claim on one member, until it has a seat. It
// returns a failure if another member should be tried instead, and an error if
// the node cannot go on.
func (e *Enroller) join(ctx context.Context, address string, cluster *wire.Cluster) (failure, err error) {
	waiting := ""
	for {
		asked := time.Now()
		response, failure := e.ask(ctx, address, &wire.JoinRequest{Cluster: cluster, Claim: e.claim(), Nonce: e.nonce, Waiting: waiting})
		switch {
		case failure != nil:
			return failure, nil
		case response.GetRefusal() != nil:
			return nil, fmt.Errorf("join as %q: %w", e.Claim.GetName(), rsm.DecodeError(response.GetRefusal()))
		case response.GetSeat() != 0:
			if err := e.sit(cluster, response.GetSeat(), response.GetId(), nil); err != nil {
				return nil, err
			}
			e.Logger.Info("joined the cluster", "cluster", cluster.GetName(), "id", e.Store.Identity().ClusterID, "seat", response.GetSeat())
			return nil, nil
		case response.GetWanted():
			if err := e.SetAside("its seat was dropped, and its name is wanted again"); err != nil {
				return nil, err
			}
			continue
		}

		e.wait(response.GetWaiting(), true)
		if response.GetWaiting() == waiting && !pause(ctx, e.retryPause()-time.Since(asked), nil) {
			return nil, context.Cause(ctx)
		}
		waiting = response.GetWaiting()
	}
}

// ask sends a claim to the member at address. An error means that the member
// could not judge it.
func (e *Enroller) ask(ctx context.Context, address string, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.judgeTimeout()+e.probeTimeout(), errors.New("no answer"))
	defer cancel()
	conn, err := e.Network.Connect(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("a member to answer: %w", err)
	}
	defer conn.Close()
	response, err := conn.Join(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("the member at %s to answer: %w", address, err)
	}
	return response, rsm.DecodeError(response.GetFailure())
}
