package machine

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/raftnode/internal/monitor"
)

// Replicas must agree on these limits, so changing one requires a new protocol version.
const (
	maxKeyBytes    = 4 << 10
	maxValueBytes  = 1 << 20
	maxResultBytes = rsm.MaxResultBytes
	// maxWrittenBytes bounds the keys, values and references of one command together.
	maxWrittenBytes = 64 << 20
)

// The codes of the rejections that the library makes for a machine.
const (
	codeLease = "quorate/lease"
	codeLimit = "quorate/limit"
)

// Tx implements raftnode.Tx.
type Tx struct {
	View
	tx     *rsm.Tx
	runner *Runner
	// subject is what the Tx's AfterCommit hooks are reported to run for.
	subject monitor.Subject
	// unlimited turns off the size limits. It is set for LeaseEnded, which cannot be
	// rejected.
	unlimited bool
	written   int
	// fault and refusal are errors from the Tx's own methods, and override what the machine
	// returns. Fault is an internal failure, which stops the node. Refusal is an exceeded limit,
	// which rejects the command unless the node must stop.
	fault, refusal error
}

// Runner runs a machine's code in transactions.
type Runner struct {
	monitor.Monitor
	// OnWrite, if set, is called just before each write to one of the machine's keys. It may keep value.
	OnWrite func(tx *rsm.Tx, key string, value []byte, deleted bool)

	leases     *leasesvc.Service
	attachable bool
}

// NewRunner returns a Runner. If ended is not nil, it is called for each reference of the machine
// on a lease that ends. If it is nil, [Tx.Attach] fails.
func NewRunner(leases *leasesvc.Service, ended func(tx *Tx, id lease.ID, ref string) error) *Runner {
	r := &Runner{leases: leases, attachable: ended != nil}
	if ended != nil {
		leases.OnEnd(rsm.Machine, func(tx *rsm.Tx, id lease.ID, ref []byte) (err error) {
			t := r.newTx(tx, monitor.Subject{Note: "the reference", Detail: string(ref)})
			t.unlimited = true
			defer t.end()
			r.Run(monitor.LeaseEnded, t.subject, func() { err = ended(t, id, string(ref)) })
			if _, rejected := errors.AsType[*rsm.Rejection](err); rejected {
				err = errors.New("LeaseEnded cannot refuse, but said: " + err.Error())
			}
			return t.outcome(err)
		})
	}
	return r
}

func (r *Runner) newTx(tx *rsm.Tx, subject monitor.Subject) *Tx {
	subject.Index, subject.Proposer = tx.Stamp().Index, tx.Stamp().Proposer
	return &Tx{View: View{view: &tx.View}, tx: tx, runner: r, subject: subject}
}

// Apply runs one command, and returns the result and error for [rsm.Service]'s Apply.
func (r *Runner) Apply(tx *rsm.Tx, apply func(*Tx) ([]byte, error)) ([]byte, error) {
	return r.ApplyAs(monitor.Subject{}, tx, apply)
}

// ApplyAs is Apply with a description of the command, for reports of a call that blocks or fails.
func (r *Runner) ApplyAs(subject monitor.Subject, tx *rsm.Tx, apply func(*Tx) ([]byte, error)) (result []byte, err error) {
	t := r.newTx(tx, subject)
	defer t.end()
	r.Run(monitor.Apply, t.subject, func() { result, err = apply(t) })
	if err == nil {
		t.limit("the result", len(result), maxResultBytes)
	}
	if err := t.outcome(err); err != nil {
		return nil, err
	}
	// Copy the result, because the machine may reuse its bytes while the proposer reads
	// them.
	return bytes.Clone(result), nil
}

// outcome converts the machine's error into nil, an rsm rejection, or an error that stops the node.
func (t *Tx) outcome(err error) error {
	_, rejected := errors.AsType[*rsm.Rejection](err)
	switch {
	case t.fault != nil:
		return t.fault
	case rejected:
		t.limit("the rejection", len(err.Error()), maxResultBytes)
	case err != nil:
		return Failed(err)
	case t.refusal == nil:
		return nil
	}
	// Encode and decode the error, so that a local proposer sees the same as a remote one.
	return rsm.Reject(rsm.DecodeError(rsm.EncodeError(cmp.Or(t.refusal, err))))
}

func reject(code string, err error) error {
	return rsm.Mark(err, &rsm.Rejection{Code: code, Message: err.Error()})
}

func (t *Tx) limit(what string, size, limit int) {
	if size > limit && !t.unlimited && t.refusal == nil {
		t.refusal = reject(codeLimit, rsm.Errorf(rsm.ErrLimit, "%s has %d bytes; the limit is %d", what, size, limit))
	}
}

// write counts size bytes against the command's limit, and returns the transaction to write
// to.
func (t *Tx) write(size int) *rsm.Tx {
	t.written += size
	t.limit("what the command writes", t.written, maxWrittenBytes)
	return t.open()
}

func (t *Tx) open() *rsm.Tx {
	t.View.open()
	return t.tx
}

// Set implements raftnode.Tx.
func (t *Tx) Set(key string, value []byte) {
	t.limit("a key", len(key), maxKeyBytes)
	t.limit("a value", len(value), maxValueBytes)
	tx, value := t.write(len(key)+len(value)), bytes.Clone(value)
	if t.runner.OnWrite != nil {
		t.runner.OnWrite(tx, key, value, false)
	}
	tx.Set([]byte(key), value)
}

// Delete implements raftnode.Tx.
func (t *Tx) Delete(key string) {
	tx := t.write(len(key))
	if t.runner.OnWrite != nil {
		t.runner.OnWrite(tx, key, nil, true)
	}
	tx.Delete([]byte(key))
}

// Position implements raftnode.Tx.
func (t *Tx) Position() uint64 { return t.open().Stamp().Position }

// Time implements raftnode.Tx.
func (t *Tx) Time() time.Duration { return time.Duration(t.open().Stamp().Time) }

// Caller implements raftnode.Tx.
func (t *Tx) Caller() string { return t.open().Stamp().Caller() }

// AfterCommit implements raftnode.Tx.
func (t *Tx) AfterCommit(hook func()) {
	t.open().AfterCommit(func() { t.runner.Run(monitor.AfterCommit, t.subject, hook) })
}

var errNoHook = errors.New("the machine cannot attach to a lease: it has no LeaseEnded method")

// Attach implements raftnode.Tx.
func (t *Tx) Attach(id lease.ID, ref string) error {
	if !t.runner.attachable {
		return reject(codeLease, errNoHook)
	}
	err := t.runner.leases.Attach(t.write(len(ref)), id, []byte(ref))
	if rsm.IsRejection(err) {
		return reject(codeLease, err)
	}
	t.fault = cmp.Or(t.fault, err)
	return err
}

// Detach implements raftnode.Tx.
func (t *Tx) Detach(id lease.ID, ref string) {
	t.fault = cmp.Or(t.fault, t.runner.leases.Detach(t.write(len(ref)), id, []byte(ref)))
}
