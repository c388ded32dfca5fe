package etcdapi

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Watches that ask for it are notified of progress every minNotifyInterval. A stream that has many waits
// notifyPace for each instead, which at maxWatches is still less than etcd's ten minutes.
const (
	minNotifyInterval = 5 * time.Second
	notifyPace        = 5 * time.Millisecond
)

// progress is what a stream needs to tell its client how far its watches have come.
//
// A client resumes a watch just after the revision that it was last told. So that revision must not be ahead of
// an event that is unsent, nor before the watch's start, as the latest revision of a lagging node can be.
type progress struct {
	// asked counts the requests for progress that have yet to be answered.
	asked int
	// applied is the node's revision at the stream's last request.
	applied uint64

	// notified has the watches that have asked for notifications. NextRound is nil while none is planned.
	notified  map[int64]*watch
	nextRound <-chan time.Time
}

// answerProgress answers the requests for progress, once every watch has caught up. As in etcd, there is no answer
// for a stream that has no watch, or one that starts in the future.
func (s *watchStream) answerProgress() error {
	if s.asked == 0 {
		return nil
	}
	through, ok := s.mux.Progress(s.applied)
	if !ok {
		return nil
	}
	if len(s.watches) == 0 || s.mux.HasFuture() {
		s.asked = 0
	}
	for ; s.asked > 0; s.asked-- {
		if err := s.send(through, &pb.WatchResponse{WatchId: noWatch}); err != nil {
			return err
		}
	}
	return nil
}

// notify adds a watch to those that are notified.
func (p *progress) notify(id int64, w *watch) {
	if p.notified[id] = w; p.nextRound == nil {
		p.nextRound = time.After(minNotifyInterval)
	}
}

// notifyQuiet notifies the watches that have had no event since the last round, and plans the next.
func (s *watchStream) notifyQuiet() error {
	s.mux.Settle()
	for id, w := range s.notified {
		if through, ok := s.mux.ProgressOf(w.source); ok && w.quiet {
			if err := s.send(through, &pb.WatchResponse{WatchId: id}); err != nil {
				return err
			}
		}
		w.quiet = true
	}
	if s.nextRound = nil; len(s.notified) > 0 {
		s.nextRound = time.After(max(minNotifyInterval, time.Duration(len(s.notified))*notifyPace))
	}
	return nil
}
