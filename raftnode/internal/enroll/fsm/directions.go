package fsm

import (
	"cmp"
	"slices"

	"github.com/google/uuid"
)

// A supervised node has a record of its cluster's ID, which is kept outside the cluster. While
// there is a record, no blank node founds. A founder does not start Raft until the record has the ID
// that it has stored, and any founder can write the record. So no cluster takes a write before it is
// recorded, and a crash at any point leaves a founding that can be finished.

// Directions is the event in which a supervisor tells the node what its scheduler knows. It
// replaces the last one.
type Directions struct {
	// Recorded is the recorded ID, or zero. It acts as [Config.ClusterID] if that is not set.
	// IfLost says what to do if no member of that cluster answers.
	Recorded uuid.UUID
	IfLost   string
	// Founders acts as [Config.Founders]. If it is empty, Obstacle says why.
	Founders []string
	Obstacle string
	// Addresses are probed like the addresses that other nodes report.
	Addresses []string
}

func (Directions) event() {}

func (e *Enrollment) direct(d Directions) {
	e.surveyDue = e.surveyDue || d.Recorded != e.directions.Recorded || !slices.Equal(d.Founders, e.directions.Founders)
	e.directions, e.config.Founders = d, d.Founders
	for _, address := range d.Addresses {
		e.addContact(address, contact{seat: e.contacts[address].seat})
	}
}

// requiredCluster returns the ID of the only cluster that a blank node may join, or zero.
func (e *Enrollment) requiredCluster() uuid.UUID {
	return cmp.Or(e.config.ClusterID, e.directions.Recorded)
}

// AwaitRecord is the job that a founder runs before it first starts Raft. On a supervised node, it
// waits until the cluster's ID is recorded.
type AwaitRecord struct{}

func (AwaitRecord) start(t *task) {
	if !t.config.Supervised {
		t.succeed()
		return
	}
	t.setReport(Report{Waiting: "the new cluster's ID to be recorded, before it takes any write"})
	t.await(func() bool { return t.directions.Recorded == t.local.Identity.ClusterID }, func() {
		t.setReport(Report{})
		t.succeed()
	})
}
