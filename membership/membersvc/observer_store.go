package membersvc

import (
	"cmp"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The first byte of the observers' keys in the state. They are part of the storage format. A name's
// key is never a UUID, so tombstones by name and tombstones by UUID can share a prefix.
const (
	observerHeaderKey       = "c"
	observerGraceKey        = "d"
	observerPrefix          = "v" // Then the name's key.
	observerIDPrefix        = "u" // Then the UUID, as text. The value is the name's key.
	observerTombstonePrefix = "x" // Then the name's key, or the UUID as text.
)

// observer wraps an observer's stored record, which is nil if there is no such observer. A stored
// record is never changed in place.
type observer struct{ *wire.ObserverRecord }

func (o observer) exists() bool  { return o.ObserverRecord != nil }
func (o observer) name() string  { return o.GetClaim().GetName() }
func (o observer) key() string   { return o.GetClaim().GetNameKey() }
func (o observer) id() uuid.UUID { return protocol.UUID(o.GetClaim().GetId()) }
func (o observer) up() bool      { return o.GetLease() != 0 }

func (o observer) lease() lease.ID { return lease.ID(o.GetLease()) }

// heldBy reports whether the process with the given nonce is the one that last joined as this observer.
func (o observer) heldBy(nonce []byte) bool {
	return o.exists() && protocol.UUID(o.GetClaim().GetDisk()) == protocol.UUID(nonce)
}

// copied returns a copy of the record, which may be changed.
func (o observer) copied() observer { return observer{proto.CloneOf(o.ObserverRecord)} }

// pruneAt returns the cluster time from which an observer that is down may be pruned.
func (o observer) pruneAt() rsm.Time { return rsm.Time(o.GetDownAt() + o.GetPruneAfter()) }

// encode returns the observer as callers see it.
func (o observer) encode() *wire.MembershipMember {
	c := o.GetClaim()
	tags, build := buildinfo.Split(c.GetTags())
	return &wire.MembershipMember{
		Name: c.GetName(), Id: c.GetId(), Role: uint32(membership.Observer), Zone: c.GetZone(), Tags: tags,
		Build: build.Program, Library: build.Library, Protocol: c.GetProtocol(), Healthy: o.up(), Lease: o.GetLease(),
	}
}

// observerEvents returns the events that watchers get when an observer's record changes from the
// argument was to the argument is. Either record may be missing.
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

// observers reads the observers' records from the state. A record that does not decode is treated
// as missing, and is reported with [rsm.View.Fail].
type observers struct{ view *rsm.View }

func (o observers) header() *wire.ObserverHeader {
	header := &wire.ObserverHeader{}
	readRecord(o.view, observerHeaderKey, header)
	return header
}

func (o observers) named(key string) observer {
	if record := new(wire.ObserverRecord); readRecord(o.view, observerPrefix+key, record) {
		return observer{record}
	}
	return observer{}
}

func (o observers) withID(id uuid.UUID) observer {
	if key, found := o.view.Get([]byte(observerIDPrefix + id.String())); found {
		return o.named(string(key))
	}
	return observer{}
}

// withIDOf returns the observer that has the UUID in the join request j. It finds none if that UUID
// was only derived from the name in j, since such a UUID does not identify a process.
func (o observers) withIDOf(j *wire.ObserverJoin) observer {
	if !j.GetClaim().GetIdFixed() && !j.GetIdRemembered() {
		return observer{}
	}
	return o.withID(protocol.UUID(j.GetClaim().GetId()))
}

func (o observers) find(ref *wire.MembershipRef) observer {
	if len(ref.GetId()) > 0 {
		return o.withID(protocol.UUID(ref.GetId()))
	}
	return o.named(ref.GetNameKey())
}

// tombstone returns the record of the latest removal of a name key or a UUID, or nil.
func (o observers) tombstone(keyOrID string) *wire.ObserverTombstone {
	if t := new(wire.ObserverTombstone); readRecord(o.view, observerTombstonePrefix+keyOrID, t) {
		return t
	}
	return nil
}

// page appends to roster up to pageBytes of the observers whose keys sort after the given one.
func (o observers) page(roster *wire.MembershipRoster, after string) {
	size, last := 0, ""
	for key, value := range o.view.Range([]byte(observerPrefix+after+"\x00"), rsm.PrefixEnd([]byte(observerPrefix))) {
		if size >= pageBytes {
			roster.MoreAfter = last
			return
		}
		if record := (observer{&wire.ObserverRecord{}}); decodeRecord(o.view, key, value, record.ObserverRecord) {
			roster.Members, size, last = append(roster.Members, record.encode()), size+len(value), record.key()
		}
	}
}

// checkNotObservers refuses a name or UUID that an observer has.
func (o observers) checkNotObservers(refs ...*wire.MembershipRef) error {
	for _, ref := range refs {
		if found := o.find(ref); found.exists() {
			return rsm.Errorf(membership.ErrNameTaken, "%s (%s) is an observer, which has no log; to give its name or UUID to a server, remove it first",
				quote(found.name()), found.id())
		}
	}
	return nil
}

// checkNoClash refuses a state in which a server has an observer's name or UUID.
func (o observers) checkNoClash(s *state) (err error) {
	for _, m := range s.members {
		if m.seated() || m.wanted() {
			err = cmp.Or(err, o.checkNotObservers(m.ref(), &wire.MembershipRef{Id: m.id[:]}))
		}
	}
	return err
}

// observerTx changes the observers within one command.
type observerTx struct {
	observers
	tx      *rsm.Tx
	service *Service
}

func (s *Service) observersIn(tx *rsm.Tx) *observerTx {
	return &observerTx{observers{&tx.View}, tx, s}
}

// current returns the observer with the given name key, as the running command sees it. It reads
// from memory unless the open transaction has changed that observer, which saves a read of the
// state in every renewal.
func (o *observerTx) current(key string) observer {
	if o.service.unpublished[key] {
		return o.named(key)
	}
	return o.service.observers.byKey[key]
}

// replace replaces an observer's old record (was) with a new one (is), and publishes the change
// when the transaction commits. Either record may be missing. If both exist, they have the same
// UUID.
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
		writeRecord(o.tx, observerPrefix+is.key(), is.ObserverRecord)
		if was.key() != is.key() {
			o.tx.Set([]byte(observerIDPrefix+is.id().String()), []byte(is.key()))
		}
	}
	change := observerChange{was: was, is: is, events: observerEvents(was, is), header: header, revision: o.service.working.revision}
	if len(change.events) > 0 {
		header.Version, header.Position = header.GetVersion()+1, o.tx.Stamp().Position
		writeRecord(o.tx, observerHeaderKey, header)
	}
	o.service.unpublished[was.key()], o.service.unpublished[is.key()] = true, true
	o.tx.AfterCommit(func() {
		delete(o.service.unpublished, was.key())
		delete(o.service.unpublished, is.key())
		o.service.publishObserver(change)
		o.service.logObserver(change)
	})
}
