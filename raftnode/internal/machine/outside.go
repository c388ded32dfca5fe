package machine

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/monitor"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

// Outside has the methods of a machine whose state is outside the library.
type Outside struct {
	Form outside.Form
	// Program is the program's own value, which has any optional methods.
	Program  any
	Run      func(outside.Command) ([]byte, error)
	Snapshot func() (Snapshot, error)
	Restore  func(io.Reader) error
	Sync     func() (uint64, error)
}

// Snapshot is raftnode.Snapshot.
type Snapshot interface {
	Persist(io.Writer) error
	Release()
}

// ErrWrapped is the failure of a machine that embeds one whose state is outside the library.
var ErrWrapped = errors.New("what InMemory or InDatabase returns must itself be Config.Machine; add methods to the value that is passed to them")

func (o Outside) methods() Outside { return o }

// OutsideOf returns the methods of a raftnode.Machine. Their Form is [outside.InLibrary] for an
// ordinary machine, and for nil.
func OutsideOf(m any) Outside {
	if o, ok := m.(interface{ methods() Outside }); ok {
		return o.methods()
	}
	return Outside{Program: m}
}

// As returns a raftnode.Machine as one of the optional interfaces, if the program implements that.
func As[Optional any](m any) (Optional, bool) {
	optional, ok := OutsideOf(m).Program.(Optional)
	return optional, ok
}

// Monitored returns o as a keeper calls it. Subject describes a command, for reports of a call that
// blocks or fails.
func (o Outside) Monitored(m *monitor.Monitor, subject func(rsm.Stamp, []byte) monitor.Subject) outside.Machine {
	return monitored{o, m, subject}
}

type monitored struct {
	program Outside
	monitor *monitor.Monitor
	subject func(rsm.Stamp, []byte) monitor.Subject
}

func (m monitored) Apply(c outside.Command) (result []byte, err error) {
	subject := m.subject(c.Stamp, c.Data)
	c.Data = bytes.Clone(c.Data) // The machine may keep it.
	m.monitor.Run(monitor.Apply, subject, func() { result, err = m.program.Run(c) })
	if err != nil {
		return nil, new(Tx).outcome(err)
	}
	// A rejection would say that nothing was applied, and the library cannot undo the command.
	if len(result) > maxResultBytes {
		return nil, outside.ErrResultTooLarge
	}
	return bytes.Clone(result), nil
}

func (m monitored) Restore(r io.Reader) (err error) {
	m.monitor.Run(monitor.Restore, monitor.Subject{}, func() { err = m.program.Restore(r) })
	return Failed(err)
}

func (m monitored) Sync() (position uint64, err error) {
	m.monitor.Run(monitor.Sync, monitor.Subject{}, func() { position, err = m.program.Sync() })
	return position, Failed(err)
}

func (m monitored) Snapshot() (outside.Snapshot, error) {
	s := monitoredSnapshot{monitor: m.monitor}
	return &s, Failed(m.monitor.Serve(monitor.Snapshot, monitor.Subject{}, func() (err error) {
		if s.program, err = m.program.Snapshot(); err == nil && s.program == nil {
			return errors.New("it returned neither a snapshot nor an error")
		}
		return err
	}))
}

type monitoredSnapshot struct {
	program Snapshot
	monitor *monitor.Monitor
}

func (s *monitoredSnapshot) Persist(ctx context.Context, w io.Writer) error {
	return Failed(s.monitor.ServeUntil(ctx, monitor.Persist, func() error {
		defer s.program.Release()
		return s.program.Persist(w)
	}))
}
