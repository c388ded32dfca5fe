package etcdapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/storage"
)

// ImportConfig says which etcd [Import] is to read.
type ImportConfig struct {
	// Endpoints are members of one etcd, as HOST:PORT. The first that answers is read.
	Endpoints []string
	// TLS is nil for plaintext.
	TLS *tls.Config
	// User and Password are for an etcd that has authentication on. The user must be able to read every key.
	User, Password string
	// Timeout bounds each request. Zero is no limit.
	Timeout time.Duration
}

// ImportInfo describes what [Import] has read.
type ImportInfo struct {
	// Revision is the source's.
	Revision     int64
	Keys, Leases int
}

// Import reads a running etcd, of version 3.4 or later, and writes a backup of its keys and leases. Give that to
// [raftnode.Restore], as a new cluster.
//
// Keys keep their revisions and versions, and later revisions are higher than the source's. The history is as if
// the source had been compacted at its latest revision: a client that is up to date can resume its reads and watches,
// and one that is behind is told so. Leases keep their IDs and keys, and start their whole TTL again when the new
// cluster starts, as they do when etcd restarts. Users and roles do not come over.
//
// Import fails if a key changes, or a lease is granted or ends, while it reads: stop the source's writers first.
// Its error matches [raftnode.ErrLimit], and names the key or the lease, if one is past a limit. After an error
// the output is incomplete, and Restore refuses it.
//
// Keys are read in pages. etcd lists its leases in one message, so memory grows with their number.
func Import(ctx context.Context, w io.Writer, config ImportConfig) (ImportInfo, error) {
	from, err := openSource(ctx, config)
	if err != nil {
		return ImportInfo{}, fmt.Errorf("import from etcd: %w", err)
	}
	defer from.conn.Close()
	info, err := importFrom(ctx, w, from)
	if err != nil {
		return ImportInfo{}, fmt.Errorf("import from etcd at %s: %w", from.endpoint, err)
	}
	return info, nil
}

func importFrom(ctx context.Context, w io.Writer, from *source) (ImportInfo, error) {
	m := &importer{from: from, seed: maphash.MakeSeed()}
	snapshot := writerTo(func(to io.Writer) (int64, error) {
		return storage.WriteSnapshot(to, storage.Applied{Index: 1, Term: 1}, func(visit func(key, value []byte) bool) error {
			m.visit = visit
			if err := m.run(ctx); !errors.Is(err, errNotWritten) {
				return err
			}
			return nil // WriteSnapshot has the cause.
		})
	})
	_, err := archive.Write(w, &wire.BackupHeader{Index: 1, UnixTime: time.Now().Unix()}, snapshot)
	return ImportInfo{Revision: from.revision, Keys: m.keys, Leases: len(m.leases)}, err
}

type writerTo func(io.Writer) (int64, error)

func (f writerTo) WriteTo(w io.Writer) (int64, error) { return f(w) }

var errNotWritten = errors.New("the backup cannot be written")

// importer turns a source into the records of a state, in key order. That state has no roster: the
// restored node begins one with its epoch, at a revision above the position that is stored here.
type importer struct {
	from  *source
	visit func(key, value []byte) bool

	leases leasesvc.Imported
	// unmatched has, for each lease, the sum of the hashes of the keys that it lists, less those of the keys that have
	// named it. A state in which the two differ would be damaged.
	unmatched []uint64
	seed      maphash.Seed
	keys      int
}

func (m *importer) store(service rsm.ServiceID, key, value []byte) error {
	if !m.visit(rsm.StoredKey(service, key), value) {
		return errNotWritten
	}
	return nil
}

func (m *importer) run(ctx context.Context) error {
	ids, err := m.from.leaseIDs(ctx)
	if err != nil {
		return err
	}
	if len(ids) > lease.MaxLeases {
		return rsm.Errorf(rsm.ErrLimit, "it has %d leases, and the limit is %d", len(ids), lease.MaxLeases)
	}
	if err := cmp.Or(
		m.store(rsm.Core, []byte(rsm.CursorKey), rsm.Encode(&wire.Cursor{Position: uint64(m.from.revision)})),
		m.store(rsm.Core, []byte(rsm.VersionsKey), rsm.Encode(&wire.Versions{Protocol: wire.Protocol})),
	); err != nil {
		return err
	}
	m.leases, m.unmatched = make(leasesvc.Imported, len(ids)), make([]uint64, len(ids))
	if err := m.from.eachLease(ctx, ids, m.addLease); err != nil {
		return err
	}
	for key, value := range m.leases.Records() {
		if err := m.store(rsm.Leases, key, value); err != nil {
			return err
		}
	}
	if err := m.addKeys(ctx); err != nil {
		return err
	}
	if err := m.from.checkUnchanged(ctx, ids); err != nil {
		return err
	}
	if i := slices.IndexFunc(m.unmatched, func(sum uint64) bool { return sum != 0 }); i >= 0 {
		return fmt.Errorf("%s lists other keys than those that are on it: revoke it, or put its keys again", leaseName(ids[i]))
	}
	return nil
}

// leaseName names a lease as the API and as etcdctl do.
func leaseName(id int64) string { return fmt.Sprintf("lease %d (%x in hexadecimal)", id, id) }

// addLease stores the attachments of the i'th lease, and notes the rest of it.
func (m *importer) addLease(i int, l *pb.LeaseTimeToLiveResponse) (err error) {
	if m.leases[i], err = leasesvc.NewImportedLease(l.GetID(), l.GetGrantedTTL(), len(l.GetKeys())); err != nil {
		return fmt.Errorf("%s: %w", leaseName(l.GetID()), err)
	}
	slices.SortFunc(l.GetKeys(), slices.Compare)
	for _, key := range l.GetKeys() {
		if err := kvproto.ValidateKey(key); err != nil {
			return fmt.Errorf("key %s: %w", kvproto.Quote(string(key)), err)
		}
		m.unmatched[i] += maphash.Bytes(m.seed, key)
		if err := m.store(rsm.Leases, m.leases.Attachment(i, key), nil); err != nil {
			return err
		}
	}
	return nil
}

// addKeys stores the changes of the latest revision, and the keys.
func (m *importer) addKeys(ctx context.Context) (err error) {
	history := &kvsvc.ImportedHistory{Revision: uint64(m.from.revision)}
	history.Complete, err = m.from.eachLatestEvent(ctx, func(e *mvccpb.Event) bool {
		return history.Add(e.GetKv().GetKey(), e.GetType() == mvccpb.Event_DELETE)
	})
	if err != nil {
		return err
	}
	for key, value := range history.Changes() {
		if err := m.store(rsm.KV, key, value); err != nil {
			return err
		}
	}
	if err := m.from.eachKey(ctx, m.addKey); err != nil {
		return err
	}
	key, value := history.Head()
	return m.store(rsm.KV, key, value)
}

func (m *importer) addKey(kv *mvccpb.KeyValue) error {
	record, err := m.recordOf(kv)
	var key, value []byte
	if err == nil {
		key, value, err = kvsvc.ImportedFromEtcd(kv.GetKey(), record)
	}
	if err != nil {
		return fmt.Errorf("key %s: %w", kvproto.Quote(string(kv.GetKey())), err)
	}
	m.keys++
	return m.store(rsm.KV, key, value)
}

// recordOf is the inverse of [keyValue]. The record needs no skips however high its version is, since no read goes
// back past it.
func (m *importer) recordOf(kv *mvccpb.KeyValue) (*wire.KVRecord, error) {
	created, modified := kv.GetCreateRevision(), kv.GetModRevision()
	if kv.GetVersion() < 1 || created < 1 || modified < created || modified > m.from.revision {
		return nil, fmt.Errorf("it cannot have version %d and the revisions %d and %d at revision %d", kv.GetVersion(), created, modified, m.from.revision)
	}
	record := &wire.KVRecord{Revision: uint64(modified), Rewrites: uint64(kv.GetVersion() - 1), Value: kv.GetValue(), LeaseAlias: kv.GetLease()}
	if created != modified {
		record.Created = uint64(created)
	}
	if kv.GetLease() == 0 {
		return record, nil
	}
	i, found := slices.BinarySearchFunc(m.leases, kv.GetLease(), func(l leasesvc.ImportedLease, id int64) int { return compareUnsigned(l.Alias, id) })
	if !found {
		return nil, fmt.Errorf("it is on %s, which the source does not have: delete the key, or put it again", leaseName(kv.GetLease()))
	}
	record.Lease = uint64(m.leases.ID(i))
	m.unmatched[i] -= maphash.Bytes(m.seed, kv.GetKey())
	return record, nil
}
