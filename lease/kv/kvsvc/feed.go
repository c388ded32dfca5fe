package kvsvc

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// progressInterval is how often a watcher is sent the latest revision while only other keys
// change. Without that, the revision from which it would resume would drop out of the history.
const progressInterval = time.Second

// Watch streams the changes under a prefix.
func (s *Service) Watch(ctx context.Context, request []byte, send func([]byte) error) error {
	var r wire.KVWatch
	if err := rsm.Decode(request, "kv watch", &r); err != nil {
		return err
	}
	if err := kvproto.ValidatePrefix(r.GetPrefix()); err != nil {
		return err
	}
	w, sent, err := s.history.subscribe(string(r.GetPrefix()), r.After)
	if err != nil {
		return err
	}
	defer s.history.unsubscribe(w)
	if err := sendChanges(send, nil, sent); err != nil {
		return err
	}

	progress := time.NewTicker(progressInterval)
	defer progress.Stop()
	for ctx.Err() == nil {
		changes, through, more, err := s.history.read(w)
		if err == nil && (len(changes) > 0 || through > sent) {
			err, sent = sendChanges(send, changes, through), through
		}
		if err != nil {
			return err
		}
		if !more {
			select {
			case <-w.woken:
			case <-progress.C:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func sendChanges(send func([]byte) error, changes []change, through uint64) error {
	message := &wire.KVEvents{Events: make([]*wire.KVEvent, len(changes)), Through: through}
	for i, c := range changes {
		message.Events[i] = &wire.KVEvent{Key: c.key, Revision: c.revision, Record: c.record, EndedLease: uint64(c.endedLease)}
	}
	return send(rsm.Encode(message))
}
