package membersvc

import (
	"cmp"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The first byte of the observers' keys in the state. They are part of the
// storage format. No name's key is a UUID, so the two can share a prefix.
const (
	observerHeaderKey       = "c"
	observerPrefix          = "v" // Then the name's key.
	observerIDPrefix        = "u" // Then the UUID, as text; holds the name's key.
	observerTombstonePrefix = "x" // Then the name's key, or the UUID as text.
)

// observer is the record of one observer. Once stored it never changes.
type observer struct{ *wire.ObserverRecord }

func (o observer) exists() bool  { return o.ObserverRecord != nil }
func (o observer) name() string  { return o.GetClaim().GetName() }
func (o observer) key() string   { return o.GetClaim().GetNameKey() }
func (o observer) id() uuid.UUID { return protocol.UUID(o.GetClaim().GetId()) }
func (o observer) up() bool      { return o.GetLease() != 0 }

func (o observer) lease() lease.ID { return lease.ID(o.GetLease()) }

// heldBy reports whether the process with the given nonce was the last admitted.
func (o observer) heldBy(nonce []byte) bool {
	return o.exists() && protocol.UUID(o.GetClaim().GetDisk()) == protocol.UUID(nonce)
}

// copied returns a record that may be changed, all but its claim.
func (o observer) copied() observer {
	return observer{&wire.ObserverRecord{
		Claim: o.GetClaim(), Caller: o.GetCaller(), Lease: o.GetLease(), Position: o.GetPosition(), Probed: o.GetProbed(),
		Replied: o.GetReplied(), Released: o.GetReleased(), PruneAfter: o.GetPruneAfter(), DownAt: o.GetDownAt(),
		Handovers: o.GetHandovers(), HolderDeadline: o.GetHolderDeadline(), MarkedSince: o.GetMarkedSince(),
	}}
}

// shown returns the observer as callers see it.
func (o observer) shown() *wire.MembershipMember {
	c := o.GetClaim()
	return &wire.MembershipMember{
		Name: c.GetName(), Id: c.GetId(), Role: uint32(membership.Observer), Zone: c.GetZone(), Tags: c.GetTags(),
		Protocol: c.GetProtocol(), Healthy: o.up(), Lease: o.GetLease(),
	}
}

// observerEvents returns what a watcher is told when one record gives way to another.
// Either may be missing.
func observerEvents(was, is observer) []membership.EventType {
	switch {
	case !was.exists():
		return []membership.EventType{membership.EventJoined}
	case !is.exists():
		return []membership.EventType{membership.EventLeft}
	}
	var events []membership.EventType
	if was.name() != is.name() || !detailsOf(was.GetClaim()).equal(detailsOf(is.GetClaim())) ||
		was.up() && is.up() && was.lease() != is.lease() {
		events = append(events, membership.EventChanged)
	}
	if was.up() != is.up() {
		events = append(events, membership.EventHealth)
	}
	return events
}

// observers reads the observers' records, each in one look-up. A record that does
// not decode is taken for missing, and noted in err.
type observers struct {
	view *rsm.View
	err  error
}

func (o *observers) read(key string, record proto.Message) bool {
	value, found := o.view.Get([]byte(key))
	if err := proto.Unmarshal(value, record); err != nil {
		o.err = cmp.Or(o.err, fmt.Errorf("decode the membership record %q: %w", key, err))
		return false
	}
	return found
}

func (o *observers) header() *wire.ObserverHeader {
	header := &wire.ObserverHeader{}
	o.read(observerHeaderKey, header)
	return header
}

func (o *observers) named(key string) observer {
	if record := new(wire.ObserverRecord); o.read(observerPrefix+key, record) {
		return observer{record}
	}
	return observer{}
}

func (o *observers) withID(id uuid.UUID) observer {
	if key, found := o.view.Get([]byte(observerIDPrefix + id.String())); found {
		return o.named(string(key))
	}
	return observer{}
}

func (o *observers) find(ref *wire.MembershipRef) observer {
	if len(ref.GetId()) > 0 {
		return o.withID(protocol.UUID(ref.GetId()))
	}
	return o.named(ref.GetNameKey())
}

// tombstone returns the latest removal under a name's key or a UUID, or nil.
func (o *observers) tombstone(keyOrID string) *wire.ObserverTombstone {
	if t := new(wire.ObserverTombstone); o.read(observerTombstonePrefix+keyOrID, t) {
		return t
	}
	return nil
}

// page adds to roster the observers whose keys are above after, or enough of them.
func (o *observers) page(roster *wire.MembershipRoster, after string) {
	size, last := 0, ""
	for key, value := range o.view.Range([]byte(observerPrefix+after+"\x00"), rsm.PrefixEnd([]byte(observerPrefix))) {
		if size >= pageBytes {
			roster.MoreAfter = last
			return
		}
		record := observer{&wire.ObserverRecord{}}
		if err := proto.Unmarshal(value, record.ObserverRecord); err != nil {
			o.err = fmt.Errorf("decode the membership record %q: %w", key, err)
			return
		}
		roster.Members, size, last = append(roster.Members, record.shown()), size+len(value), record.key()
	}
}

// observerTx changes the observers within one command.
type observerTx struct {
	observers
	tx      *rsm.Tx
	service *Service
}

func (s *Service) observersIn(tx *rsm.Tx) *observerTx {
	return &observerTx{observers{view: &tx.View}, tx, s}
}

func (o *observerTx) write(key string, record proto.Message) {
	value, err := proto.Marshal(record)
	if err != nil {
		o.err = cmp.Or(o.err, fmt.Errorf("encode the membership record %q: %w", key, err))
	}
	o.tx.Set([]byte(key), value)
}

// current is named without a read of the state, unless the open transaction has
// changed that observer. Every renewal needs it.
func (o *observerTx) current(key string) observer {
	s := o.service
	if s.unpublished[key] != 0 {
		return o.named(key)
	}
	// Only the applier changes the census, so it can read it with no lock.
	return s.census.byKey[key]
}

func (s *Service) countUnpublished(c observerChange, n int) {
	for _, key := range []string{c.was.key(), c.is.key()} {
		if s.unpublished[key] += n; s.unpublished[key] == 0 {
			delete(s.unpublished, key)
		}
	}
}

// replace stores one record in place of another with the same UUID, and has the
// change published with the transaction. Either may be missing.
func (o *observerTx) replace(was, is observer) {
	header := o.header()
	switch {
	case !is.exists():
		o.tx.Delete([]byte(observerPrefix + was.key()))
		o.tx.Delete([]byte(observerIDPrefix + was.id().String()))
		header.Count--
	case !was.exists():
		header.Count++
	case was.key() != is.key():
		o.tx.Delete([]byte(observerPrefix + was.key()))
	}
	if is.exists() {
		o.write(observerPrefix+is.key(), is.ObserverRecord)
		if was.key() != is.key() {
			o.tx.Set([]byte(observerIDPrefix+is.id().String()), []byte(is.key()))
		}
	}
	change := observerChange{was: was, is: is, events: observerEvents(was, is), revision: o.service.working.revision}
	if len(change.events) > 0 {
		header.Version, header.Position = header.GetVersion()+1, o.tx.Stamp().Position
		o.write(observerHeaderKey, header)
	}
	change.after = markOf(header)
	o.service.countUnpublished(change, 1)
	o.tx.OnUndo(func() { o.service.countUnpublished(change, -1) })
	o.tx.AfterCommit(func() {
		o.service.countUnpublished(change, -1)
		o.service.publishObserver(change)
		o.service.reportObserver(change)
	})
}
