package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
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
	// probeTimeouts is how many election timeouts the holder of a name has to
	// answer a probe. It takes half as long to notice that a server has hung.
	probeTimeouts = 3
	// releaseTimeout is as long as Close waits to tell the cluster. If it cannot,
	// the next process has to wait until this one's session would have run out.
	releaseTimeout = 250 * time.Millisecond
)

// observerSpace is the namespace of the UUIDs that are derived from names.
var observerSpace = uuid.MustParse("b1f6c1de-52a7-4c0e-8f3b-6d0a9e47c215")

// observer keeps a client's name in the roster. One goroutine, which the tracker
// owns, joins, holds a session until the name or the lease is lost, and joins
// again.
type observer struct {
	tracker *tracker
	conn    *remote
	leases  *lease.Manager
	keys    *kv.Manager
	process *wire.ObserverProcess

	stop context.CancelFunc
	done chan struct{}

	// These belong to the goroutine: the join that it sends, and the cluster in
	// which the positions in that join count.
	join    *wire.ObserverJoin
	cluster uuid.UUID
	// wantsFresh says that the process must not keep a lease that it finds on its name.
	// Its join still resumes that lease. Only a second join, sent once no earlier
	// process can be using the lease, has Fresh set and revokes it.
	wantsFresh bool
	// contested says that another process's session on the name's lease may be live.
	contested bool

	changed    rsm.Signal
	mu         sync.Mutex // Guards the rest.
	id         uuid.UUID
	session    *lease.Session
	admission  *wire.ObserverAdmission // That of the session.
	waitingFor string
}

// startObserver makes c an observer.
func startObserver(c *Client, claim *wire.Claim, remembered []byte) {
	t := c.tracker
	o := &observer{
		tracker: t, conn: &remote{tracker: t, caller: t.config.Caller, prompt: true},
		process: &wire.ObserverProcess{NameKey: claim.GetNameKey(), Nonce: claim.GetDisk()},
		join:    &wire.ObserverJoin{Claim: claim, Ttl: int64(t.config.TTL), PruneAfter: int64(t.config.PruneAfter)},
		done:    make(chan struct{}), waitingFor: "the cluster to admit it", wantsFresh: t.config.FreshLease,
	}
	o.keys = kvsvc.NewManager(holderKeys{c.conn, o})
	c.observer, c.kv = o, o.keys
	o.leases = leasesvc.NewManager(nameHolder{o.conn, o.process})
	if id, err := uuid.FromBytes(remembered); err == nil && id != uuid.Nil && !claim.GetIdFixed() {
		claim.Id, o.join.IdRemembered = remembered, true
	}
	ctx, stop := context.WithCancel(t.life)
	o.stop = stop
	t.work.Go(func() {
		defer close(o.done)
		if err := o.run(ctx); ctx.Err() == nil {
			t.config.Logger.Error("the observer has stopped", "reason", err.Error())
			t.halt(err)
		}
	})
}

// run returns when ctx ends, or with the cluster's refusal.
func (o *observer) run(ctx context.Context) error {
	log := o.tracker.config.Logger
	for pace := (backoff{}); ; {
		began := time.Now()
		admission, err := o.admit(ctx)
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
		if waitingFor := "the cluster to admit it again, after: " + rsm.Reason(err); o.await(waitingFor) {
			log.Warn("joining again", "reason", rsm.Reason(err))
		}
		if time.Since(began) > 2*longestPause {
			pace = backoff{}
		}
		pace.pause(ctx)
	}
}

// refusal turns the rejection of a join into the reason why the client has stopped.
// Other calls will fail with it, and they were not rejected.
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

// admit joins, after sitting out the probe of any process that holds the name.
func (o *observer) admit(ctx context.Context) (*wire.ObserverAdmission, error) {
	j := o.join
	j.Probe = nil
	for pause := 2 * firstPause; ; pause *= 2 {
		if _, err := o.tracker.route(ctx, false); err != nil {
			return nil, err
		}
		o.prepare(o.tracker.known())
		answer, err := proposeAsObserver(ctx, o.conn, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Join{Join: j}})
		if err != nil {
			return nil, err
		}
		admission := &wire.ObserverAdmission{}
		if err := proto.Unmarshal(answer, admission); err != nil {
			return nil, fmt.Errorf("the cluster's answer does not decode: %w", err)
		}
		if j.Probe = admission.GetProbe(); j.GetProbe() == nil {
			return admission, nil
		}
		j.Fresh, o.contested = false, true
		o.await(awaitingPredecessor)
		pause = min(pause, time.Minute)
		rsm.Sleep(ctx, max(min(pause, time.Duration(admission.GetWait())), firstPause))
	}
}

// prepare fills in the parts of the join that depend on the cluster.
func (o *observer) prepare(d directory) {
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

// hold keeps a session on the admission's lease, and returns why it no longer does. It
// returns nil if the process has to join once more before its user may have a session.
func (o *observer) hold(ctx context.Context, admission *wire.ObserverAdmission) error {
	j, wait := o.join, predecessorsLeft(admission)
	j.Fresh, j.IdRemembered, j.Claim.Id = false, true, admission.GetId()
	if j.GetSince() == 0 {
		j.Since = admission.GetPosition()
	}
	o.tracker.rememberID(admission.GetId())
	if o.contested = wait > 0; !o.contested && o.wantsFresh && admission.GetResumed() {
		j.Fresh = true
		return nil
	}

	session, err := o.leases.ResumeSession(ctx, lease.ID(admission.GetLease()))
	if err != nil {
		return err
	}
	defer session.Abandon()
	displaced := make(chan struct{})
	if err := session.Go(func(ctx context.Context) { defer close(displaced); o.attend(ctx) }); err != nil {
		return err
	}
	var settled <-chan time.Time
	if o.contested {
		o.await(awaitingPredecessor)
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

// predecessorsLeft returns for how much longer, by the cluster clock, an earlier process's
// session on the admission's lease may be live. Only a cluster below protocol 2 admits
// a process before that time is up.
func predecessorsLeft(admission *wire.ObserverAdmission) (left time.Duration) {
	for _, h := range admission.GetHandovers() {
		left = max(left, time.Duration(h.GetSettledAt()-admission.GetTime()))
	}
	return left
}

// publish hands a session to the observer's user.
func (o *observer) publish(session *lease.Session, admission *wire.ObserverAdmission) {
	// Once this session is lost, its user has been told that what was on the lease is gone.
	o.wantsFresh = true
	if admission.GetResumed() {
		_ = session.Go(func(ctx context.Context) { o.freeLocks(ctx, admission) }) // A lost session has no locks.
	}
	id, _ := uuid.FromBytes(admission.GetId())
	o.mu.Lock()
	o.id, o.session, o.admission, o.waitingFor = id, session, admission, ""
	o.mu.Unlock()
	o.changed.Notify()
	o.tracker.config.Logger.Info("joined as an observer", "id", id, "lease", session.ID(), "resumed", admission.GetResumed())
}

// attend answers probes, until ctx ends or the process no longer holds its name.
func (o *observer) attend(ctx context.Context) {
	body, err := proto.Marshal(&wire.MembershipWatch{Kind: &wire.MembershipWatch_Observer{Observer: o.process}})
	if err != nil {
		return
	}
	listen := func() error {
		for answer, err := range o.conn.Watch(ctx, rsm.Watch{Service: rsm.Membership, Body: body}) {
			var call wire.ObserverCall
			if err == nil {
				err = proto.Unmarshal(answer, &call)
			}
			if err == nil && call.GetProbe() != 0 {
				reply := &wire.ObserverReply{Process: o.process, Probe: call.GetProbe()}
				_, err = proposeAsObserver(ctx, o.conn, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Reply{Reply: reply}})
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

// await records what the observer is waiting for, and reports whether that is news.
func (o *observer) await(what string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	news := o.waitingFor != what
	o.waitingFor = what
	return news
}

// standing returns the session, unless it is lost, and what keeps it from being live.
func (o *observer) standing() (session *lease.Session, waitingFor string) {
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

// retire ends the session, and leaves the lease and the name as they are.
func (o *observer) retire() {
	o.stop()
	<-o.done
}

// release tells the cluster, if it can at once, that this process has stopped.
func (o *observer) release() {
	o.retire()
	if _, served := o.tracker.pick(false); served && o.join.GetSince() != 0 {
		ctx, cancel := context.WithTimeout(o.tracker.life, releaseTimeout)
		defer cancel()
		_, _ = proposeAsObserver(ctx, o.conn, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Release{Release: o.process}})
	}
}

var errNotObserver = rsm.Errorf(ErrInvalid, "this client is not an observer: set Config.Name")

// id returns an observer's UUID, or the zero UUID until it has joined.
func (c *Client) id() uuid.UUID {
	if c.observer == nil {
		return uuid.Nil
	}
	c.observer.mu.Lock()
	defer c.observer.mu.Unlock()
	return c.observer.id
}

// Session waits until an observer has joined, and returns the session that it lives
// on. Hang on it whatever should last for as long as the observer is up.
//
// If the last process with this name crashed or is cut off, Session waits until that
// process's own session has run out, which takes up to its TTL. So two processes never
// have a live session under one name, unless the lease is revoked or the observer removed.
//
// An observer whose session is lost joins again by itself, on a new lease with
// nothing on it. So wait for the session's Done, call Session again, and put
// everything back. An error means that ctx has ended or the client has stopped.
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
		if session, _ := o.standing(); session != nil {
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

// Leave takes an observer out of the roster, ends its lease with all that hangs on
// it, and closes the client. If the cluster cannot be told before ctx ends, the
// client is closed all the same, and the lease is left to run out.
//
// While it is still waiting for the last process with its name, Leave only closes the
// client, since that process may be using the lease.
func (c *Client) Leave(ctx context.Context) error {
	o := c.observer
	if o == nil {
		return errNotObserver
	}
	defer c.tracker.close()
	if o.retire(); o.contested {
		o.release()
		return nil
	}
	if _, err := proposeAsObserver(ctx, o.conn, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Leave{Leave: o.process}}); err != nil {
		return fmt.Errorf("leave the cluster: %w", err)
	}
	return nil
}
