package sim

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// operator is what the callers that change the membership have in common.
type operator struct {
	// requests counts the requests, each of which has its number as its key.
	requests int
	// setPolicy says that a policy may be in force.
	setPolicy bool
}

func (o *operator) lastKey() string { return "request-" + strconv.Itoa(o.requests) }

func (o *operator) nextKey() membership.Option {
	o.requests++
	return membership.WithKey(o.lastKey())
}

func (c *caller) members() *membership.Manager { return membersvc.NewManager(c) }

// subject returns one of the step's names, in either spelling.
func (c *caller) subject(i int) string {
	name := hostNames[0]
	if i < len(c.Names) {
		name = c.Names[i]
	}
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
