package sim

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// operator is what the callers that change the membership have in common.
type operator struct {
	// requests counts the requests, each of which has its number as its key.
	requests int
	// setPolicy says that a policy may be in force.
	setPolicy bool
	// prefers says that a preference for the leader has been asked for. If the policy has no other
	// rule, that stays in force while liveness is checked.
	prefers bool
}

func (o *operator) lastKey() string { return "request-" + strconv.Itoa(o.requests) }

func (o *operator) nextKey() membership.Option {
	o.requests++
	return membership.WithKey(o.lastKey())
}

func (c *caller) members() *membership.Manager { return membersvc.NewManager(c) }

// subject returns one of the step's names, in either spelling.
func (c *caller) subject(i int) string {
	name := c.Names[i]
	return pick(c.dice, name, name, strings.ToUpper(name))
}

// deploy starts the hosts that the step names.
func (c *caller) deploy() {
	for _, h := range c.w.hosts {
		h.deployed = h.deployed || slices.Contains(c.Names, h.name)
	}
	c.w.reconcile()
}

// request asks for a change of members. An unsure operator asks twice.
func (c *caller) request() {
	// A spare that is started before the founding would have to answer before anyone founds.
	if c.w.members.cluster == uuid.Nil {
		return
	}
	m, key := c.members(), c.w.operator.nextKey()
	if c.Do != "remove" && c.Do != "demote" && c.Do != "promote" {
		c.deploy()
	}
	if c.Do == "replace" && c.Names[0] == c.Names[1] {
		c.w.after(nil, c.upTo(timeout/2), func() { c.w.take(step{Do: "wipe", On: target(c.Names[0]), For: ms, Seed: c.Seed}, nil) })
	}
	for range pick(c.dice, 1, 1, 1, 2) {
		var err error
		switch c.Do {
		case "add":
			_, err = m.Add(c.ctx, c.subject(0), key)
		case "add a learner":
			_, err = m.Add(c.ctx, c.subject(0), key, membership.AsLearner())
		case "remove":
			_, err = m.Remove(c.ctx, c.subject(0), key)
		case "promote":
			_, err = m.Promote(c.ctx, c.subject(0), key)
		case "demote":
			_, err = m.Demote(c.ctx, c.subject(0), key)
		case "replace":
			_, err = m.Replace(c.ctx, c.subject(0), c.subject(1), key)
		default:
			_, err = m.Set(c.ctx, c.Names, nil, key)
		}
		if c.report(err, "%s %v", c.Do, c.Names); errors.Is(err, membership.ErrKeyReused) {
			c.w.violate(followsModel, "a repeat is taken for another request: %v", err)
		}
		if c.w.ending {
			return
		}
	}
}

func (c *caller) cancel() {
	key := c.w.operator.lastKey()
	_, err := c.members().Cancel(c.ctx, key)
	c.report(err, "cancel %s", key)
}

func (c *caller) transfer() {
	c.report(c.members().Transfer(c.ctx, c.subject(0)), "transfer to %v", c.Names)
}

func (c *caller) setPolicy() {
	policy := membership.Policy{Open: c.oneIn(3), Voters: pick(c.dice, 0, 1, 3, 3), DeadAfter: timeout, RemoveAfter: pick(c.dice, 0, 2*timeout)}
	c.w.operator.setPolicy = true
	c.report(c.members().SetPolicy(c.ctx, policy), "set the policy to %+v", policy)
}

// attend does one thing that the cluster rightly leaves to an operator, and reports whether there was any.
func (c *caller) attend() bool {
	w := c.w
	for _, h := range w.hostsThat(func(h *host) bool { return h.repaired && h.directory != nil }) {
		switch {
		// A founder with no seeds and no disk finds its way back only as a member, at its listed address.
		case w.settings.Seedless && h.index == 0 && h.directory.identity.Seat == 0 && !w.members.listed(h):
			w.note("repair", "%v is restarted with seeds", h)
			w.settings.Seedless = false
			h.kill(false)
		// A Cancel has dropped the successor of a lost disk, and a dropped disk never displaces another.
		case w.members.droppedForLostDisk(h):
			w.note("repair", "%v is restarted on an empty directory", h)
			h.kill(false)
			h.directory.lost, h.directory = true, nil
		default:
			continue
		}
		w.reconcile()
		return true
	}
	for _, key := range sortedKeys(w.members.operations) {
		if w.leader() != nil && slices.ContainsFunc(hostNames, w.members.operations[key].renews) { // No new disk comes any more.
			c.fork(func(c *caller) {
				c.server = w.raft.lastElected
				_, err := c.members().Cancel(c.ctx, key)
				c.report(err, "cancel %s", key)
			})
			return true
		}
	}
	return false
}

// droppedForLostDisk reports whether a host's seat was dropped, while an older seat of its member,
// whose disk is gone, was kept.
func (c *memberChecker) droppedForLostDisk(h *host) bool {
	seat := c.seatOf(h.directory)
	return seat != 0 && c.roster != nil && c.roster.Tombstone(seat) != nil && slices.ContainsFunc(c.roster.Servers(), func(s *wire.Server) bool {
		older := rsm.Seat(s.GetSeat())
		return strings.EqualFold(s.GetName(), h.member) && older < seat && !c.intact(older)
	})
}
