package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// The state has three kinds of key.
const (
	jobs  = "job/"   // By name: the job.
	queue = "queue/" // By position, so oldest first: the name of a job that waits.
	held  = "held/"  // By lease: the name of the job that a worker has.
)

func heldKey(id lease.ID) string { return held + id.String() }

// A job is queued, held by a worker, or done.
type job struct {
	Name string
	// Submitted is its place in the queue, which it keeps if it has to go back.
	Submitted uint64
	// Worker is who holds the job, or finished it.
	Worker string
	Lease  lease.ID
	// Token is greater for each holder than for the one before.
	Token    uint64
	Attempts int
	Done     bool
}

// A command has exactly one of Submit, Assign and Finish.
type command struct {
	// Submit is the name of a new job.
	Submit string `json:",omitempty"`
	// Assign is a worker that is to have the oldest job, for as long as Lease lives.
	Assign string   `json:",omitempty"`
	Lease  lease.ID `json:",omitempty"`
	// Finish is the name of a job that the holder of Token has done.
	Finish string `json:",omitempty"`
	Token  uint64 `json:",omitempty"`
}

var (
	errExists    = &raftnode.Rejection{Code: "exists", Message: "there is a job of that name"}
	errNoWork    = &raftnode.Rejection{Code: "no-work", Message: "the queue is empty, or the worker is busy"}
	errNotHolder = &raftnode.Rejection{Code: "not-holder", Message: "the job is not held under that token"}
)

// scheduler is the state machine. All its replicated state is in the transaction, and none
// in this struct.
type scheduler struct {
	// news is signalled when the dispatcher may have something to do.
	news chan struct{}
}

var _ interface {
	raftnode.Machine
	raftnode.MachineChecker
	raftnode.MachineLeader
	raftnode.MachineLeaseHolder
	raftnode.MachineQuerier
	raftnode.MachineVersioner
} = (*scheduler)(nil)

func newScheduler() *scheduler { return &scheduler{news: make(chan struct{}, 1)} }

func (*scheduler) Version() (string, int) { return "scheduler", 1 }

// Check refuses a malformed command before it is proposed, so that Apply never sees one.
func (*scheduler) Check(_ int, encoded []byte) error {
	var c command
	if err := json.Unmarshal(encoded, &c); err != nil {
		return err
	}
	if c.Submit == "" && c.Assign == "" && c.Finish == "" {
		return errors.New("a command must submit, assign or finish")
	}
	return nil
}

func (s *scheduler) Apply(tx raftnode.Tx, encoded []byte) ([]byte, error) {
	var c command
	if err := json.Unmarshal(encoded, &c); err != nil {
		return nil, err
	}
	switch {
	case c.Submit != "":
		if _, exists := tx.Get(jobs + c.Submit); exists {
			return nil, errExists
		}
		s.enqueue(tx, job{Name: c.Submit, Submitted: tx.Position()})
		return nil, nil
	case c.Assign != "":
		return nil, assign(tx, c.Assign, c.Lease)
	}
	return nil, s.finish(tx, c.Finish, c.Token)
}

func (s *scheduler) enqueue(tx raftnode.Tx, j job) {
	tx.Set(jobs+j.Name, encode(job{Name: j.Name, Submitted: j.Submitted, Attempts: j.Attempts}))
	tx.Set(fmt.Sprintf("%s%020d", queue, j.Submitted), []byte(j.Name))
	tx.AfterCommit(s.wake)
}

func assign(tx raftnode.Tx, worker string, id lease.ID) error {
	if _, busy := tx.Get(heldKey(id)); busy {
		return errNoWork
	}
	for key, name := range tx.Scan(queue) {
		j, err := load(tx, string(name))
		if err != nil {
			return err
		}
		j.Worker, j.Lease, j.Token, j.Attempts = worker, id, tx.Position(), j.Attempts+1
		tx.Delete(key)
		tx.Set(jobs+j.Name, encode(j))
		tx.Set(heldKey(id), name)
		// If the lease has just ended, this rejection undoes all of the above.
		return tx.Attach(id, j.Name)
	}
	return errNoWork
}

func (s *scheduler) finish(tx raftnode.Tx, name string, token uint64) error {
	j, err := load(tx, name)
	if err != nil {
		return err
	}
	if j.Lease == 0 || j.Token != token {
		return errNotHolder
	}
	tx.Detach(j.Lease, name)
	tx.Delete(heldKey(j.Lease))
	j.Lease, j.Done = 0, true
	tx.Set(jobs+name, encode(j))
	tx.AfterCommit(s.wake)
	return nil
}

// LeaseEnded puts a dead worker's job back in the queue, in the same transaction that ends
// the worker's lease.
func (s *scheduler) LeaseEnded(tx raftnode.Tx, id lease.ID, name string) error {
	j, err := load(tx, name)
	if err != nil {
		return err
	}
	tx.Delete(heldKey(id))
	s.enqueue(tx, j)
	return nil
}

// An assignment is the answer to a worker's query. The query is the worker's lease ID.
type assignment struct {
	// Job has no name if the worker holds none as of Position.
	Job      job
	Position uint64
}

func (*scheduler) Query(v raftnode.View, query []byte) ([]byte, error) {
	var id lease.ID
	if err := json.Unmarshal(query, &id); err != nil {
		return nil, err
	}
	name, _ := v.Get(heldKey(id))
	j, err := load(v, string(name))
	return encode(assignment{j, v.Position()}), err
}

// load returns the zero job if there is none of that name.
func load(v raftnode.View, name string) (j job, err error) {
	if encoded, found := v.Get(jobs + name); found {
		err = json.Unmarshal(encoded, &j)
	}
	return j, err
}

func encode[T command | job | assignment | lease.ID](value T) []byte {
	encoded, _ := json.Marshal(value) // None of these can fail.
	return encoded
}
