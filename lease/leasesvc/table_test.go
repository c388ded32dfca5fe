package leasesvc

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

func randomRecord(random *rand.Rand) record {
	ttls := []time.Duration{lease.MinTTL, lease.MaxTTL, leaseproto.FromMillis(1 + random.Uint64N(leaseproto.ToMillis(lease.MaxTTL)))}
	ttls = append(ttls, leaseproto.MaxEtcdTTL, time.Second*time.Duration(longTTL/1000+random.IntN(2)))
	return record{rsm.Time(random.Int64()), ttls[random.IntN(len(ttls))], random.IntN(lease.MaxAttachments + 1), random.IntN(2) == 0, random.IntN(2) == 0}
}

// tableModel is a table, with a map that models it.
type tableModel struct {
	table   table
	want    map[lease.ID]record
	overdue map[lease.ID]bool
	live    []lease.ID
	last    lease.ID
	random  *rand.Rand
}

func (m *tableModel) add(t *rapid.T) {
	stride := rapid.SampledFrom([]lease.ID{1, 1, 3, 700}).Draw(t, "stride")
	for range rapid.IntRange(1, 1200/int(min(stride, 50))).Draw(t, "count") {
		m.last += stride
		m.want[m.last] = randomRecord(m.random)
		m.live = append(m.live, m.last)
		m.table.add(m.last, m.want[m.last])
	}
}

func (m *tableModel) remove(t *rapid.T) {
	share := rapid.SampledFrom([]float64{0.01, 0.2, 0.6, 0.99, 1}).Draw(t, "share")
	m.live = slices.DeleteFunc(m.live, func(id lease.ID) bool {
		if m.random.Float64() >= share {
			return false
		}
		m.table.remove(id)
		delete(m.want, id)
		delete(m.overdue, id)
		if m.table.get(id).exists() {
			t.Fatalf("lease %v is found after its removal", id)
		}
		return true
	})
}

func (m *tableModel) update(*rapid.T) {
	for _, id := range m.live {
		switch m.random.IntN(4) {
		case 0:
			r := randomRecord(m.random)
			if m.random.IntN(2) == 0 {
				r.deadline = m.want[id].deadline
			}
			if r.deadline != m.want[id].deadline {
				delete(m.overdue, id)
			}
			m.want[id] = r
			m.table.update(id, r)
		case 1:
			m.overdue[id] = true
			m.table.markOverdue(id)
		}
	}
}

func (m *tableModel) check(t *rapid.T) {
	if m.table.len != len(m.want) || m.table.overdue != len(m.overdue) {
		t.Fatalf("the table has %d leases, %d overdue; want %d, %d", m.table.len, m.table.overdue, len(m.want), len(m.overdue))
	}
	for _, live := range m.live {
		for _, id := range []lease.ID{live, live + 1} {
			if got := m.table.get(id); got != m.want[id] {
				t.Fatalf("lease %v is %+v, want %+v", id, got, m.want[id])
			}
		}
	}
	for n, p := range m.table.pages {
		if p.live == 0 || 3*len(p.cells) > 4*p.live || cap(p.cells) > pageSize {
			t.Fatalf("page %d keeps %d cells, with room for %d, for %d leases", n, len(p.cells), cap(p.cells), p.live)
		}
	}
}

func TestTableAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &tableModel{
			want: map[lease.ID]record{}, overdue: map[lease.ID]bool{},
			last:   rapid.SampledFrom([]lease.ID{0, 1000, math.MaxUint64 - 1<<60}).Draw(t, "start"),
			random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		}
		t.Repeat(map[string]func(*rapid.T){
			"add":    m.add,
			"remove": m.remove,
			"update": m.update,
			"jump":   func(t *rapid.T) { m.last += lease.ID(rapid.Uint64Range(1, 1<<51).Draw(t, "gap")) },
			"":       m.check,
		})
	})
}

func TestFullPageHasNoRoomToSpare(t *testing.T) {
	var tb table
	for _, id := range idRange(1, 3*pageSize-1) {
		tb.add(id, record{ttl: time.Second})
		if id%pageSize == pageSize-1 {
			if p := tb.pages[pageOf(id)]; cap(p.cells) != p.live {
				t.Errorf("page %d has room for %d, and holds %d", pageOf(id), cap(p.cells), p.live)
			}
		}
	}
}
