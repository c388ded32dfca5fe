package kvsvc

import (
	"encoding/binary"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/leasesvc"
)

// The service's keys in the state.
//
//	'c'        wire.KVCounters
//	'k' key    wire.KVRecord
//	'l' key    the key's lease, big-endian, if it has one
//	'r'        wire.KVResult, with the revision of the latest change
//
// A put must take its key off the old lease, and reading the old record to learn
// of one would double its cost. So that link is also kept in a small range of its
// own, and even there nobody looks while the count says that it is empty.
const (
	counterSpace  = 'c'
	recordSpace   = 'k'
	linkSpace     = 'l'
	revisionSpace = 'r'
)

func Series() [][]byte {
	return [][]byte{{byte(rsm.KV), recordSpace}, {byte(rsm.KV), linkSpace}}
}

// Service keeps the keys on one replica.
type Service struct {
	leases  *leasesvc.Service
	history history

	// The rest belongs to the applier goroutine. Queries read only the state.
	leased  uint64   // How many keys have a lease, as of the running command.
	changes []change // Those of the open transaction.
	undo    func()   // Drops the last of them. It is bound once, so that a put allocates no closure.

	// These are reused, so that a put allocates little but what it stores.
	key     []byte
	command wire.KVCommand
	record  wire.KVRecord
	result  wire.KVResult
}

var _ interface {
	rsm.EpochBeginner
	rsm.Watcher
} = (*Service)(nil)

// New returns a service that has yet to be loaded. It registers with leases, which must be on the same replica.
func New(leases *leasesvc.Service) *Service {
	s := &Service{leases: leases}
	s.undo = func() { s.changes = slices.Delete(s.changes, len(s.changes)-1, len(s.changes)) }
	leases.OnEnd(rsm.KV, s.leaseEnded)
	return s
}

// NewManager returns a manager that reaches the service through conn.
func NewManager(conn rsm.Conn) *kv.Manager { return (*kv.Manager)(kvproto.NewClient(conn)) }

// Load starts over from a state.
func (s *Service) Load(view *rsm.View) error {
	value, _ := view.Get([]byte{counterSpace})
	var counters wire.KVCounters
	if err := proto.Unmarshal(value, &counters); err != nil {
		return fmt.Errorf("load keys: the stored count of leased keys is damaged: %w", err)
	}
	revision, err := latestRevision(view)
	if err != nil {
		return fmt.Errorf("load keys: %w", err)
	}
	s.leased, s.changes = counters.GetLeased(), nil
	s.history.restart(revision)
	return view.Err()
}

// Committed tells the watchers of a transaction's changes.
func (s *Service) Committed(rsm.Time) {
	if len(s.changes) > 0 {
		s.history.publish(s.changes)
		clear(s.changes)
		s.changes = s.changes[:0]
	}
}

// Apply runs a committed command.
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	c := &s.command
	if err := decodeCommand(command, c); err != nil {
		return nil, err
	}
	if err := kvproto.ValidateCommand(c); err != nil {
		return nil, rsm.Reject(err)
	}
	if err := s.checkConditions(tx, c); err != nil {
		return nil, err
	}
	var stored []byte
	var err error
	if c.GetKind() == wire.KVCommand_KIND_PUT {
		stored, err = s.put(tx, c.GetKey(), c.GetValue(), lease.ID(c.GetLease()))
	} else {
		err = s.delete(tx, c.GetKey())
	}
	if err != nil {
		return nil, err
	}
	s.note(tx, change{key: c.GetKey(), record: stored})
	return s.writeRevision(tx)
}

// note records a change of the running command for the watchers. It keeps the
// change's slices.
func (s *Service) note(tx *rsm.Tx, c change) {
	c.revision = tx.Stamp().Position
	s.changes = append(s.changes, c)
	tx.OnUndo(s.undo)
}

// writeRevision stores that the running command made the latest change, so that a
// listing knows where it stands and a restart knows what a watcher has missed. What
// it stores doubles as the command's result.
func (s *Service) writeRevision(tx *rsm.Tx) ([]byte, error) {
	s.result.Revision = tx.Stamp().Position
	result, err := proto.Marshal(&s.result)
	if err != nil {
		return nil, fmt.Errorf("encode the revision of the keys: %w", err)
	}
	tx.Set(s.stateKey(revisionSpace, nil), result)
	return result, nil
}

// put returns the record that it stored.
func (s *Service) put(tx *rsm.Tx, key, value []byte, id lease.ID) ([]byte, error) {
	if err := s.relink(tx, key, id); err != nil {
		return nil, err
	}
	s.record.Revision, s.record.Lease, s.record.Value = tx.Stamp().Position, uint64(id), value
	stored, err := proto.Marshal(&s.record)
	if err != nil {
		return nil, fmt.Errorf("encode key %s: %w", kvproto.Quote(string(key)), err)
	}
	tx.Set(s.stateKey(recordSpace, key), stored)
	return stored, nil
}

func (s *Service) delete(tx *rsm.Tx, key []byte) error {
	if _, found := tx.Get(s.stateKey(recordSpace, key)); !found {
		return rsm.Reject(kv.ErrNotFound)
	}
	tx.Delete(s.stateKey(recordSpace, key))
	return s.relink(tx, key, 0)
}

// leaseEnded deletes a key that hung on a lease.
func (s *Service) leaseEnded(tx *rsm.Tx, id lease.ID, key []byte) error {
	tx.Delete(s.stateKey(recordSpace, key))
	if n := len(s.changes); n == 0 || s.changes[n-1].revision != tx.Stamp().Position {
		if _, err := s.writeRevision(tx); err != nil {
			return err
		}
	}
	s.note(tx, change{key: key, endedLease: id})
	return s.writeLink(tx, key, id, 0)
}

// relink takes key off the lease that it is on, if any, and hangs it on another,
// unless that is zero.
func (s *Service) relink(tx *rsm.Tx, key []byte, to lease.ID) error {
	from, err := s.readLink(tx, key)
	if err != nil {
		return err
	}
	// Even when the lease stays the same, this checks that it is live.
	if to != 0 {
		if err := s.leases.Attach(tx, to, key); err != nil {
			return err
		}
	}
	if from == to {
		return nil
	}
	if from != 0 {
		if err := s.leases.Detach(tx, from, key); err != nil {
			return err
		}
	}
	return s.writeLink(tx, key, from, to)
}

func (s *Service) readLink(tx *rsm.Tx, key []byte) (lease.ID, error) {
	if s.leased == 0 {
		return 0, nil
	}
	switch link, found := tx.Get(s.stateKey(linkSpace, key)); {
	case !found:
		return 0, nil
	case len(link) != 8:
		return 0, fmt.Errorf("the stored lease of key %s is damaged: %.64x", kvproto.Quote(string(key)), link)
	default:
		return lease.ID(binary.BigEndian.Uint64(link)), nil
	}
}

// writeLink records that key has moved between two leases, one of which may be zero.
func (s *Service) writeLink(tx *rsm.Tx, key []byte, from, to lease.ID) error {
	if to == 0 {
		tx.Delete(s.stateKey(linkSpace, key))
		return s.setLeased(tx, s.leased-1)
	}
	tx.Set(s.stateKey(linkSpace, key), binary.BigEndian.AppendUint64(nil, uint64(to)))
	if from == 0 {
		return s.setLeased(tx, s.leased+1)
	}
	return nil
}

func (s *Service) setLeased(tx *rsm.Tx, leased uint64) error {
	old := s.leased
	s.leased = leased
	tx.OnUndo(func() { s.leased = old })

	value, err := proto.Marshal(&wire.KVCounters{Leased: leased})
	if err != nil {
		return fmt.Errorf("encode the count of leased keys: %w", err)
	}
	tx.Set([]byte{counterSpace}, value)
	return nil
}

// stateKey returns a slice that is valid until the next call.
func (s *Service) stateKey(space byte, key []byte) []byte {
	s.key = append(append(s.key[:0], space), key...)
	return s.key
}
