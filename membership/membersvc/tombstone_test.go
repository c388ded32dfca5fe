package membersvc

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// stored counts the records under a prefix.
func (c *cluster) stored(prefix string) (n int) {
	for range rsm.NewView(c.log.State(), rsm.Membership, 0).Prefix([]byte(prefix)) {
		n++
	}
	return n
}

func (c *cluster) raiseProtocol() { c.must(storeProtocol(c.log.State())) }

func storeProtocol(state rsm.Writer) error {
	return state.Set(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), rsm.Encode(&wire.Versions{Protocol: boundedProtocol}))
}

// restartBlank has a machine claim a seat with a blank disk.
func (c *cluster) restartBlank(name string) {
	c.wipe(name).Protocol = boundedProtocol
	c.must(c.join(name))
}

func TestNodeThatKeepsLosingItsDiskLeavesFewTombstonesAndNoSeatReturns(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "gone")
	c.started(c.Remove(t.Context(), "gone"))
	c.run()
	id, first := c.member("c").ID, c.disks["c"]
	for range 10 {
		c.restartBlank("c")
		c.run()
	}
	if n := c.stored(tombstonePrefix); n != 11 {
		t.Fatalf("before the protocol is raised, %d tombstones are kept, and v0.1.0 keeps 11", n)
	}

	c.raiseProtocol()
	for i := range 20 {
		if c.restartBlank("c"); i%2 == 1 {
			c.run()
		}
	}
	if n := c.stored(tombstonePrefix); n != 1+maxTombstonesPerName || len(c.state().tombstones) != n || c.member("c").ID != id {
		t.Fatalf("%d tombstones are stored, in\n%s", n, dump(c.state()))
	}
	for seat := range c.state().lastSeat + 2 {
		dropped := seat >= 3 && seat < c.state().lastSeat
		if got := c.roster().Tombstone(seat); (got != nil) != dropped || dropped && got.GetSeat() != uint64(seat) {
			t.Errorf("seat %d has the tombstone %v", seat, got)
		}
	}
	if err := RemovalError(c.roster().Tombstone(4)); !strings.Contains(err.Error(), `"gone" was removed`) {
		t.Errorf("another member's record became %v", err)
	}
	v := c.roster().JudgeRequest(&wire.JoinRequest{Claim: first, Seat: 3})
	if v.Wanted || v.Seat != 0 || !errors.Is(RemovalError(v.Tombstone), rsm.ErrRemoved) || !strings.Contains(v.Waiting, "another disk holds") {
		t.Errorf("the first disk is judged %+v", v)
	}
}

func TestOnlyTheLatestRemovalsAreKept(t *testing.T) {
	old := &state{}
	for i := range uint64(maxTombstones) {
		old.tombstones = append(old.tombstones, tombstone{Tombstone: &wire.Tombstone{
			Seat: i + 3, NameKey: fmt.Sprint(i), UnixTime: int64(i + 100), Succeeded: i == 500,
		}})
	}
	e := old.edit(1)
	for _, id := range []rsm.Seat{1, 2} { // They are the oldest seats, and the clock has gone back.
		m := e.enter(fmt.Sprint("founder", id), "founder")
		m.seats = []seat{{id: id}}
		e.removeSeat(m, id, 1)
	}
	e.trimTombstones(old)
	for seat, want := range map[rsm.Seat]bool{1: true, 2: true, 3: false, 4: true, 503: false} {
		if _, kept := e.searchTombstone(seat); kept != want || len(e.tombstones) != maxTombstones {
			t.Errorf("of %d tombstones, that of seat %d is kept: %t", len(e.tombstones), seat, kept)
		}
	}
}

func TestRefusalsAreBoundedAndEndWithAnAdmission(t *testing.T) {
	c := newCluster(t, "a")
	refuse := func(name string, at int64) {
		command, err := RefusalCommand(c.blank(name), "it is too old", time.Unix(at, 0))
		c.must(err)
		_, err = c.conn.Propose(t.Context(), command)
		c.must(err)
	}
	for i := range int64(2 * maxRefusals) {
		refuse(fmt.Sprint("stranger", i), i)
		refuse("b", i)
	}
	c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
	op := c.started(c.Add(t.Context(), "B"))
	if waiting := c.status(op).WaitingFor; !strings.Contains(waiting, "refused: it is too old") || c.stored(refusalPrefix) != maxRefusals {
		t.Errorf("%d refusals are stored, and the operation waits for %s", c.stored(refusalPrefix), waiting)
	}
	if c.must(c.join("b")); c.roster().Refusal(c.disks["b"]) != "" || c.stored(refusalPrefix) != maxRefusals-1 {
		t.Error("the refusal outlasts the admission")
	}
}
