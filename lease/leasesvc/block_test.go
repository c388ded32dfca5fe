package leasesvc

import (
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease"
)

// storedBlock is someBlock as it is stored. The format must never change.
const storedBlock = "\x80\x00\x00\x00\x00\x00\x00\x0e" + "\x0c\xe8\x07\x0a" + "\x00" + "\x29\x03" +
	"\x8e\xe2\x09\x80\xa0\xb6\xce\xf7\x85\x02\xf8\xff\xff\xff\xff\xff\xff\xff\xff\x01"

var someBlock = block{
	1:             {deadline: 5, ttl: time.Second},
	2:             {deadline: 5, ttl: time.Second},
	3:             {deadline: 3, ttl: time.Second, attachments: 2, owned: true},
	blockSize - 1: {deadline: rsm.Never, ttl: leaseproto.MaxEtcdTTL, attachments: lease.MaxAttachments, aliased: true},
}

func TestBlockKeepsItsFormat(t *testing.T) {
	var b block
	if got := string(someBlock.appendTo(nil)); got != storedBlock || !b.decode([]byte(storedBlock)) || b != someBlock {
		t.Errorf("it is stored as %+q, and read as %v", got, b)
	}
	for n := range len(storedBlock) {
		if b.decode([]byte(storedBlock[:n])) {
			t.Errorf("its first %d bytes pass for a block", n)
		}
	}
}

func FuzzBlockThatDecodesFitsTheTable(f *testing.F) {
	f.Add([]byte(storedBlock))
	f.Add([]byte(storedBlock + "\x00"))
	f.Fuzz(func(t *testing.T, value []byte) {
		var b, again block
		if !b.decode(value) {
			return
		}
		for _, r := range b {
			if newCell(0, r).record() != r {
				t.Fatalf("the table cannot hold %+v", r)
			}
		}
		if !again.decode(b.appendTo(nil)) || again != b {
			t.Fatalf("%v is stored and read as %v", b, again)
		}
	})
}

func TestDamagedBlockIsReported(t *testing.T) {
	r := newReplica(t)
	id := r.grant(1, time.Hour)
	must(t, r.log.State().Set(rsm.StoredKey(rsm.Leases, blockKey(id)), []byte(storedBlock+"\x00")))
	_, lookup := r.Lookup(t.Context(), id)
	for _, err := range []error{lookup, New().Load(r.view())} {
		if err == nil || !strings.Contains(err.Error(), "block of leases is damaged") {
			t.Errorf("got %v", err)
		}
	}
}

// writesOf applies a command, and returns how many keys it wrote.
func (r *replica) writesOf(command []byte) (n int) {
	t := rsm.Begin(r.log.State())
	_, err := t.Run(rsm.Leases, rsm.Stamp{Time: r.log.Now()}, func(tx *rsm.Tx) ([]byte, error) { return r.service.Apply(tx, command) })
	must(r.t, err)
	must(r.t, t.Flush(r.log.State()))
	r.service.Committed(r.log.Now())
	return t.Len()
}

func TestCommandAboutManyLeasesMakesFewWrites(t *testing.T) {
	const leases = leaseproto.MaxPerRequest
	r := newReplica(t)
	r.grant(blockSize*blockSize-1, time.Hour)
	var scattered []lease.ID
	for i := range lease.ID(leases) {
		scattered = append(scattered, 1+i*(blockSize+1)%(blockSize*blockSize-1))
	}
	for _, c := range []struct {
		command []byte
		most    int
	}{
		{grantOf(leases, time.Hour), leases/blockSize + 1},
		{commandOf(kindRenew, 1), 1},
		{commandOf(kindRenew, scattered...), leases/renewalsPerBlock + 2},
		{commandOf(kindRevoke, idRange(blockSize, leases)...), leases/blockSize + 1},
	} {
		if got := r.writesOf(c.command); got > c.most {
			t.Errorf("%s made %d writes, want at most %d", rsmtest.Describe(r.service, c.command), got, c.most)
		}
	}
}
