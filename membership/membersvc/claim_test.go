package membersvc

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// renamed returns a machine's claim under another name.
func (c *cluster) renamed(machine, name string) *wire.Claim {
	claim, other := proto.CloneOf(c.disks[machine]), c.blank(name)
	claim.Name, claim.NameKey = other.GetName(), other.GetNameKey()
	return claim
}

func TestSeatedDiskUpdatesItsDetails(t *testing.T) {
	c := newCluster(t, "a", "b")
	before := c.state()
	if c.must(c.admit(c.disks["b"])); c.state() != before {
		t.Error("a claim that said nothing new changed the state")
	}
	claim := c.renamed("b", "B.")
	claim.Address, claim.Zone, claim.Tags, claim.Protocol = "elsewhere:1", "z", []*wire.Tag{{Key: "k", Value: "v"}}, 2
	if v := c.roster().Judge(claim); v.Seat != 2 || !v.Outdated {
		t.Errorf("before: %+v", v)
	}
	c.must(c.admit(claim))
	if v := c.roster().Judge(claim); v.Seat != 2 || v.Outdated || c.roster().Version() != before.version+1 {
		t.Errorf("after: %+v, at version %d", v, c.roster().Version())
	}
	if m := c.member("B."); m.Address != "elsewhere:1" || m.Zone != "z" || m.Tags["k"] != "v" || m.Protocol != 2 {
		t.Errorf("got %+v", m)
	}
	if claim.IdFixed = true; !proto.Equal(c.roster().Claim(2), claim) {
		t.Errorf("the roster holds %v", c.roster().Claim(2))
	}
}

func TestRenameMovesTheGoalAndItsOperations(t *testing.T) {
	c, ctx := newCluster(t, "b", "c"), t.Context()
	op := c.started(c.Replace(ctx, "c", "d"))
	c.must(c.join("d"))
	id := c.member("d").ID
	c.must(c.admit(c.renamed("d", "a")))
	c.must(c.admit(c.renamed("c", "z")))
	c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
	c.run()
	c.must(op.Wait(ctx))
	if m := c.member("a"); m.ID != id || m.Role != voter || len(c.state().members) != 2 {
		t.Errorf("got\n%s", dump(c.state()))
	}
}

func TestClaimsThatWouldConfuseTwoMembersAreRefused(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.started(c.Add(t.Context(), "expected"))
	withID := func(claim *wire.Claim, id []byte) *wire.Claim {
		claim = proto.CloneOf(claim)
		claim.Id, claim.IdFixed = id, true
		return claim
	}
	before := c.state()
	for what, test := range map[string]struct {
		claim *wire.Claim
		kind  error
	}{
		"a rename to a member's name":         {c.renamed("b", "A"), membership.ErrNameTaken},
		"a rename to an expected name":        {c.renamed("b", "expected"), membership.ErrNameTaken},
		"one's name with another's UUID":      {withID(c.blank("a"), c.disks["b"].GetId()), membership.ErrNameTaken},
		"an expected name with a taken UUID":  {withID(c.blank("expected"), c.disks["b"].GetId()), membership.ErrNameTaken},
		"a member's name with a strange UUID": {withID(c.blank("a"), c.mint()), membership.ErrNameTaken},
		"a seated disk with a strange UUID":   {withID(c.disks["a"], c.mint()), rsm.ErrInvalid},
	} {
		v, err := c.roster().Judge(test.claim), c.admit(test.claim, 1, 2)
		if !errors.Is(v.Err, test.kind) || !errors.Is(err, test.kind) || v.Wanted || v.Seat != 0 || c.state() != before {
			t.Errorf("%s: judged %+v, and applied with %v", what, v, err)
		}
	}
}

func TestSuccessorIsAdmittedOnlyPastEveryHolder(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	id, first, second := c.member("c").ID, c.blank("C"), c.blank("c")
	if v := c.roster().Judge(first); !v.Wanted || len(v.Holders) != 1 || v.Holders[0].GetSeat() != 3 {
		t.Fatalf("got %+v", v)
	}
	if err := c.admit(first); !errors.Is(err, rsm.ErrNotApplied) {
		t.Errorf("without a probe: %v", err)
	}
	c.ail(3, ailment{down: true})
	c.must(c.admit(first, 3))
	if m := c.member("C"); m.ID != id || m.Role != voter || m.Healthy || !m.ChangingDisk {
		t.Errorf("during the succession: %+v", m)
	}
	if v := c.roster().Judge(c.disks["c"]); v.Seat != 3 || v.Outdated {
		t.Errorf("the old disk would take its spelling back: %+v", v)
	}

	// The second claimant probed before the first was seated.
	if err := c.admit(second, 3); !errors.Is(err, rsm.ErrNotApplied) {
		t.Errorf("past an unprobed successor: %v", err)
	}
	c.must(c.admit(second, 3, 4))
	v := c.roster().Judge(first)
	if v.Wanted || !v.Tombstone.GetSucceeded() || !errors.Is(c.admit(first, 3, 5), rsm.ErrRemoved) {
		t.Errorf("the displaced successor: %+v", v)
	}
	c.run()
	if m := c.member("c"); m.ID != id || !m.Healthy || m.ChangingDisk {
		t.Errorf("after the succession: %+v", m)
	}
	if err := RemovalError(c.roster().Tombstone(3)); !errors.Is(err, rsm.ErrRemoved) || !strings.Contains(err.Error(), "another disk") {
		t.Errorf("the old disk is told %v", err)
	}
}

func TestBlankDiskWithAMembersUUIDSucceedsItUnderANewName(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	claim := c.blank("new")
	claim.Id, claim.IdFixed = c.disks["c"].GetId(), true
	c.must(c.admit(claim, 3))
	c.run()
	if m := c.member("new"); m.Role != voter || m.ID != protocol.UUID(claim.GetId()) || len(c.roster().Servers()) != 3 {
		t.Errorf("got\n%s", dump(c.state()))
	}
}

func TestUUIDIsNeverInheritedFromAMemberThatStillHasIt(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.wipe("c")
	c.must(c.join("c"))
	c.run()
	c.must(c.admit(c.renamed("c", "moved")))
	c.started(c.Add(t.Context(), "c"))
	claim := c.blank("c")
	claim.Id = c.disks["a"].GetId()
	c.must(c.admit(claim))
	if id := c.member("c").ID; id == c.member("moved").ID || id == c.member("a").ID {
		t.Errorf("two members have the UUID %s", id)
	}
}

func TestOpenAdmissionStopsAtTheLimit(t *testing.T) {
	c := newCluster(t, "a")
	c.must(c.SetPolicy(t.Context(), membership.Policy{Open: true}))
	for _, name := range numberedNames("n", protocol.MaxLearners) {
		c.must(c.join(name))
	}
	if err := c.join("more"); !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func TestRoleSaysWhatASeatStillLacks(t *testing.T) {
	c, ctx := newCluster(t, "a", "b", "c"), t.Context()
	check := func(seat rsm.Seat, want membership.Role, says string) {
		t.Helper()
		if role, text := c.roster().Role(seat), c.roster().WaitingFor(seat); role != want || !strings.Contains(text, says) || (says == "") != (text == "") {
			t.Errorf("seat %d is a %v waiting for %q, want a %v and %q", seat, role, text, want, says)
		}
	}
	c.started(c.Set(ctx, []string{"a", "d", "e"}, []string{"b"}))
	check(4, none, "a seat")
	c.must(c.join("d"))
	check(4, none, "add it as a learner")
	c.run()
	check(1, voter, "")
	check(2, voter, "")
	check(3, voter, "")
	check(4, learner, `arrival of "e"`)
	c.must(c.join("e"))
	c.step()
	c.step()
	check(2, voter, "demotion")
	check(3, voter, "its removal")
	check(4, voter, "")
	c.run()
	check(2, learner, "")
	check(3, none, "was removed")
}

func TestCheckClaimNamesTheFault(t *testing.T) {
	c := newCluster(t, "a")
	for says, spoil := range map[string]func(*wire.Claim){
		"empty":           func(c *wire.Claim) { c.Name = "" },
		"white space":     func(c *wire.Claim) { c.Name = " b" },
		"without its key": func(c *wire.Claim) { c.NameKey = "" },
		"16 bytes":        func(c *wire.Claim) { c.Id = c.GetId()[1:] },
		"not all zero":    func(c *wire.Claim) { c.Disk = make([]byte, 16) },
		"the address":     func(c *wire.Claim) { c.Address = "a\n" },
		"the zone":        func(c *wire.Claim) { c.Zone = strings.Repeat("z", 254) },
		"limit is 4096":   func(c *wire.Claim) { c.Tags = []*wire.Tag{{Key: "k", Value: strings.Repeat("v", 4096)}} },
		"has no key":      func(c *wire.Claim) { c.Tags = []*wire.Tag{{Value: "v"}} },
		"repeated":        func(c *wire.Claim) { c.Tags = []*wire.Tag{{Key: "k"}, {Key: "k"}} },
		"UTF-8":           func(c *wire.Claim) { c.Tags = []*wire.Tag{{Key: "k", Value: "\xff"}} },
	} {
		claim := c.blank("b")
		c.must(CheckClaim(claim))
		if spoil(claim); CheckClaim(claim) == nil || !strings.Contains(CheckClaim(claim).Error(), says) {
			t.Errorf("got %v, want %q", CheckClaim(claim), says)
		}
	}
}

func TestFoundingNeedsDistinctFounders(t *testing.T) {
	c := newCluster(t, "a")
	for _, founders := range [][]*wire.Claim{nil, {c.blank("a"), c.blank("A")}, {c.disks["a"], c.renamed("a", "b")}, {{Name: "a"}}} {
		_, err := rsm.Begin(&rsmtest.State{}).Run(rsm.Membership, rsm.Stamp{Index: 1}, func(tx *rsm.Tx) ([]byte, error) {
			return nil, New(c.latest, leasesvc.New(), nil).Found(tx, &wire.Founding{Founders: founders})
		})
		if err == nil {
			t.Errorf("a cluster was founded by %v", founders)
		}
	}
}
