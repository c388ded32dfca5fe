package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
)

const (
	// probeTimeouts is how many election timeouts a running observer has to answer the cluster's
	// probe, which is sent when another process tries to join under its name. That is twice as long
	// as it takes to detect a hung server.
	probeTimeouts = 3
	// releaseTimeout bounds how long Close tries to tell the cluster that this process has
	// stopped. If it fails, the next process must wait until this one's session would have
	// expired.
	releaseTimeout = 250 * time.Millisecond
)

// observerSpace is the namespace of the UUIDs that are derived from names.
var observerSpace = uuid.MustParse("b1f6c1de-52a7-4c0e-8f3b-6d0a9e47c215")

// observer keeps a client's name in the roster. Its goroutine joins, holds a session until the
// name or the lease is lost, and then joins again. The tracker waits for that goroutine.
type observer struct {
	tracker *tracker
	conn    *remote
	keys    *kv.Manager
	process *wire.ObserverProcess

	stop context.CancelFunc
	done chan struct{}

	// Only the observer's goroutine uses the fields from here to contested. join is its request to
	// join the cluster, and cluster is the ID of the cluster that the command positions in that
	// request refer to.
	join    *wire.ObserverJoin
	cluster uuid.UUID
	// wantsFresh means that the observer needs a new lease, and must not keep one that it had
	// before. Its first join request still resumes the old lease. A second request, with Fresh set,
	// revokes that lease once no earlier process can be using it.
	wantsFresh bool
	// contested is set while another process that used this observer's name may still have a live
	// session on the same lease.
	contested bool

	// admission is the cluster's answer to the join that started the latest session.
	admission atomic.Pointer[wire.ObserverAdmission]

	changed    rsm.Signal
	mu         sync.Mutex // Protects the fields below.
	session    *lease.Session
	waitingFor string
}

// startObserver makes c an observer.
func startObserver(c *Client, claim *wire.Claim, remembered []byte) {
	t := c.tracker
	o := &observer{
		tracker: t, conn: &remote{tracker: t, urgent: true},
		process: &wire.ObserverProcess{NameKey: claim.GetNameKey(), Nonce: claim.GetDisk()},
		join:    &wire.ObserverJoin{Claim: claim, Ttl: int64(t.config.TTL), PruneAfter: int64(t.config.PruneAfter)},
		done:    make(chan struct{}), waitingFor: "the cluster to admit it", wantsFresh: t.config.FreshLease,
	}
	o.keys = kvsvc.NewManager(holderKeys{c.conn, o})
	c.observer, c.kv = o, o.keys
	if id, err := uuid.FromBytes(remembered); err == nil && id != uuid.Nil && !claim.GetIdFixed() {
		claim.Id, o.join.IdRemembered = remembered, true
	}
	ctx, stop := context.WithCancel(t.life)
	o.stop = stop
	if t.policy.movable {
		t.work.Go(func() { t.rebalance(ctx, o.renewOn) })
	}
	t.work.Go(func() {
		defer close(o.done)
		if err := o.run(ctx); ctx.Err() == nil {
			t.config.Logger.Error("the observer has stopped", "reason", err.Error())
			t.halt(err)
		}
	})
}

// run joins the cluster and holds a session, and joins again whenever the session is lost. It
// returns nil when ctx ends, and an error if the cluster refuses the observer.
func (o *observer) run(ctx context.Context) error {
	for pace := (backoff{}); ; {
		began := time.Now()
		admission, err := o.requestAdmission(ctx)
		if rsm.IsRejection(err) {
			return refusal(err)
		}
		if err == nil {
			err = o.hold(ctx, admission)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err == nil {
			continue
		}
		if waitingFor := "the cluster to admit it again, after: " + rsm.Reason(err); o.setWaitingFor(waitingFor) {
			o.tracker.config.Logger.Warn("joining again", "reason", rsm.Reason(err))
		}
		if time.Since(began) > 2*longestPause {
			pace = backoff{}
		}
		pace.pause(ctx)
	}
}

// refusal turns the rejection of a join into the reason why the client has stopped. The result does
// not satisfy [rsm.IsRejection], because later calls will fail with it although the cluster has not
// rejected them.
func refusal(rejection error) error {
	err := rsm.Errorf(ErrClosed, "%s", rsm.Reason(rejection))
	for _, kind := range []error{ErrRemoved, ErrLimit, membership.ErrNameTaken} {
		if errors.Is(rejection, kind) {
			err = rsm.Mark(err, kind)
		}
	}
	return err
}

const awaitingPredecessor = "the process that last had its name to answer, or that process's session to run out"

// requestAdmission asks the cluster to admit the observer, and returns the cluster's answer. If
// another process holds the observer's name, the cluster probes that process to see whether it is
// alive. The request is then repeated until the probe has been answered or has timed out.
func (o *observer) requestAdmission(ctx context.Context) (*wire.ObserverAdmission, error) {
	j := o.join
	j.Probe = nil
	for pause := 2 * firstPause; ; pause *= 2 {
		if _, err := o.tracker.route(ctx, false); err != nil {
			return nil, err
		}
		o.prepare(o.tracker.known())
		admission := &wire.ObserverAdmission{}
		if err := o.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Join{Join: j}}, admission); err != nil {
			return nil, err
		}
		if j.Probe = admission.GetProbe(); j.GetProbe() == nil {
			return admission, nil
		}
		j.Fresh, o.contested = false, true
		o.setWaitingFor(awaitingPredecessor)
		pause = min(pause, time.Minute)
		rsm.Sleep(ctx, max(min(pause, time.Duration(admission.GetWait())), firstPause))
	}
}

// prepare fills in the fields of the join request that depend on the cluster.
func (o *observer) prepare(d clusterView) {
	j := o.join
	j.Patience = int64(probeTimeouts * d.electionTimeout)
	if id := clusterID(d.cluster); id != o.cluster {
		o.cluster, j.Since, j.Probe, j.Fresh = id, 0, nil, false
	}
	if claim := j.GetClaim(); len(claim.GetId()) == 0 {
		id := uuid.NewSHA1(observerSpace, []byte(strings.ToLower(d.cluster.GetName())+"\x00"+claim.GetNameKey()))
		claim.Id = id[:]
	}
}

// hold runs a session on the lease that the cluster named when it admitted the observer, and
// returns the reason why the session ended. It returns nil if the observer must send another join
// request before [Client.Session] may return a session.
func (o *observer) hold(ctx context.Context, admission *wire.ObserverAdmission) error {
	j, wait := o.join, predecessorsLeft(admission)
	j.Fresh, j.IdRemembered, j.Claim.Id = false, true, admission.GetId()
	if j.GetSince() == 0 {
		j.Since = admission.GetPosition()
	}
	o.tracker.memberID.Store(new(admission.GetId()))
	rsm.Poke(o.tracker.unsaved)
	if o.contested = wait > 0; !o.contested && o.wantsFresh && admission.GetResumed() {
		j.Fresh = true
		return nil
	}

	session, err := leasesvc.NewManager(holderLeases{o.conn, o.process}).ResumeSession(ctx, lease.ID(admission.GetLease()))
	if err != nil {
		return err
	}
	defer session.Abandon()
	displaced := make(chan struct{})
	if err := session.Go(func(ctx context.Context) { defer close(displaced); o.answerProbes(ctx) }); err != nil {
		return err
	}
	var settled <-chan time.Time
	if o.contested {
		o.setWaitingFor(awaitingPredecessor)
		settled = time.After(wait)
	} else {
		o.publish(session, admission)
	}
	select {
	case <-settled:
		return nil
	case <-displaced:
	case <-ctx.Done():
	}
	return cmp.Or(session.Err(), errDisplaced)
}

// predecessorsLeft returns how much longer an earlier process's session on the lease may be live,
// by the cluster clock. It is positive only in a cluster below protocol 2, since a cluster on a
// later protocol does not admit the new process until that time has passed.
func predecessorsLeft(admission *wire.ObserverAdmission) (left time.Duration) {
	for _, h := range admission.GetHandovers() {
		left = max(left, time.Duration(h.GetSettledAt()-admission.GetTime()))
	}
	return left
}

// publish makes a session available to [Client.Session].
func (o *observer) publish(session *lease.Session, admission *wire.ObserverAdmission) {
	// If this session is lost, the program will assume that the lease's keys are gone. So the next
	// join must not keep the lease.
	o.wantsFresh = true
	if admission.GetResumed() {
		// The error of session.Go is ignored. It fails only if the session is lost, and the
		// observer's next join then revokes the lease, which frees the locks too.
		_ = session.Go(func(ctx context.Context) {
			for pace := (backoff{}); o.freeLocks(ctx, admission) != nil && pace.pause(ctx); {
			}
		})
	}
	id, _ := uuid.FromBytes(admission.GetId())
	o.admission.Store(admission)
	o.mu.Lock()
	o.session, o.waitingFor = session, ""
	o.mu.Unlock()
	o.changed.Notify()
	o.tracker.config.Logger.Info("joined as an observer", "id", id, "lease", session.ID(), "resumed", admission.GetResumed())
}

// answerProbes replies to the probes with which the cluster checks that this process is alive. It
// returns when ctx ends, or when the process no longer holds the observer's name. The cluster
// signals the latter by ending the stream of probes without an error.
func (o *observer) answerProbes(ctx context.Context) {
	// Marshal cannot fail here, because the join request has already encoded the same name.
	body, _ := proto.Marshal(&wire.MembershipWatch{Kind: &wire.MembershipWatch_Observer{Observer: o.process}})
	listen := func() error {
		for answer, err := range o.conn.Watch(ctx, rsm.Watch{Service: rsm.Membership, Body: body}) {
			var call wire.ObserverCall
			if err = cmp.Or(err, proto.Unmarshal(answer, &call)); err == nil && call.GetProbe() != 0 {
				reply := &wire.ObserverReply{Process: o.process, Probe: call.GetProbe()}
				err = o.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Reply{Reply: reply}}, nil)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for pace := (backoff{}); ctx.Err() == nil; {
		if err := listen(); err == nil {
			return
		} else if !errors.Is(err, rsm.ErrInterrupted) {
			pace.pause(ctx)
		}
	}
}

// setWaitingFor records what the observer is waiting for, and reports whether that has changed.
func (o *observer) setWaitingFor(what string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed := o.waitingFor != what
	o.waitingFor = what
	return changed
}

// currentSession returns the session, or nil if there is none or it is lost. Unless the session is
// live, it also says what the observer is waiting for.
func (o *observer) currentSession() (session *lease.Session, waitingFor string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.waitingFor != "":
		return nil, o.waitingFor
	case o.session.State() == lease.Live:
		return o.session, ""
	case o.session.Err() == nil:
		return o.session, "its lease to be renewed"
	}
	return nil, "the cluster to admit it again"
}

// stopSession stops the observer's goroutine, and with it the renewals. It neither revokes the
// lease nor removes the observer from the roster.
func (o *observer) stopSession() {
	o.stop()
	<-o.done
}

// release stops the session. If a server is connected, it also tells the cluster, so that the next
// process with this name need not wait for the session to expire.
func (o *observer) release() {
	o.stopSession()
	if _, served := o.tracker.pick(false); served && o.join.GetSince() != 0 {
		ctx, cancel := context.WithTimeout(o.tracker.life, releaseTimeout)
		defer cancel()
		_ = o.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Release{Release: o.process}}, nil)
	}
}

var errNotObserver = rsm.Errorf(ErrInvalid, "this client is not an observer: set Config.Name")

// Session waits until an observer has joined, and returns the session on its lease. Attach to that
// lease whatever should last only while the observer is up.
//
// If the previous process with this name crashed or is cut off, Session waits until that process's
// session has expired, which takes up to its TTL. So two processes never have a live session under
// one name, unless the lease is revoked or the observer is removed.
//
// An observer whose session is lost joins again by itself, on a new lease with nothing attached.
// So wait for the session's Done, call Session again, and put the keys again. An error means that
// ctx has ended or the client has stopped.
func (c *Client) Session(ctx context.Context) (*lease.Session, error) {
	o := c.observer
	if o == nil {
		return nil, errNotObserver
	}
	for {
		changed := o.changed.Changed()
		if err := c.Err(); err != nil {
			return nil, err
		}
		if session, _ := o.currentSession(); session != nil {
			return session, nil
		}
		select {
		case <-changed:
		case <-c.Done():
		case <-ctx.Done():
			return nil, c.stillWaiting(ctx)
		}
	}
}

// Leave removes an observer from the roster, revokes its lease with everything attached, and
// closes the client. If the cluster cannot be reached before ctx ends, the client is still closed,
// and the lease is left to expire.
//
// If the observer is still waiting for the previous process with its name, Leave only closes the
// client, since that process may be using the lease.
func (c *Client) Leave(ctx context.Context) error {
	o := c.observer
	if o == nil {
		return errNotObserver
	}
	defer c.logQueue.Flush()
	defer c.tracker.close()
	if o.stopSession(); o.contested {
		o.release()
		return nil
	}
	if err := o.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Leave{Leave: o.process}}, nil); err != nil {
		return fmt.Errorf("leave the cluster: %w", err)
	}
	return nil
}
