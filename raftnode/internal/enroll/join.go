package enroll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// join puts the directory's claim to one member. If the answer is to wait, it asks
// once more, and the member holds that request until it has news or some time has
// passed. It returns a failure if the member could not judge the claim, and an
// error if the node cannot go on.
func (e *Enroller) join(ctx context.Context, address string, cluster *wire.Cluster) (failure, err error) {
	for waiting := ""; ; {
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
			if err := e.SetAside(wantedAgain); err != nil {
				return nil, err
			}
			continue
		}

		e.wait(response.GetWaiting(), true)
		if waiting != "" || response.GetWaiting() == "" {
			rsm.Sleep(ctx, e.retryPause()-time.Since(asked))
			return nil, nil
		}
		waiting = response.GetWaiting()
	}
}

const wantedAgain = "its seat was dropped, and its name is wanted again"

// Reclaim asks once whether a directory whose seat was dropped is wanted again,
// and if so sets its data aside.
func (e *Enroller) Reclaim(ctx context.Context) (wanted bool, err error) {
	for address := range e.Answering(ctx) {
		response, failure := e.ask(ctx, address, &wire.JoinRequest{Cluster: e.Cluster(), Claim: e.claim(), Nonce: e.nonce})
		if response.GetWanted() {
			return true, e.SetAside(wantedAgain)
		}
		if failure == nil {
			return false, nil
		}
	}
	// The removal says nothing about a newer epoch.
	return e.followUnseated(ctx, slices.Collect(e.survey(ctx)))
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
