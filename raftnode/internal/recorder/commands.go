package recorder

import (
	"cmp"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func decodeCommand(body []byte) (*wire.MachineHistoryCommand, error) {
	c := &wire.MachineHistoryCommand{}
	if err := rsm.Decode(body, "command on the machine's history", c); err != nil {
		return nil, err
	}
	if (c.BeginFor == nil) == (c.GetTrimTime() == 0) {
		return nil, rsm.UnknownForm("command on the machine's history")
	}
	return c, nil
}

// Inspect lets whoever may watch a prefix begin the history. Only the leader trims it.
func (s *Service) Inspect(command []byte) (rsm.Inspection, error) {
	c, err := decodeCommand(command)
	if err != nil {
		return rsm.Inspection{}, err
	}
	if c.BeginFor == nil {
		return rsm.Inspection{Protocol: protocol, Describe: func() string { return "trim the machine's history" }}, nil
	}
	in := rsm.Inspection{Access: s.access(c.GetBeginFor()), Protocol: protocol, Describe: func() string { return "begin the machine's history" }}
	return in, cmp.Or(kvproto.ValidatePrefix(c.GetBeginFor()), s.config.Refusal)
}

// Apply implements [rsm.Service].
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	c, err := decodeCommand(command)
	switch {
	case err != nil:
		return nil, err
	case c.BeginFor != nil && s.head.GetHasHistory(): // It has begun already.
		return nil, nil
	case c.BeginFor == nil && !s.head.GetHasHistory(): // There is nothing to trim.
		return nil, nil
	case c.BeginFor != nil:
		s.startOver(tx)
		s.trimming.ErasedThrough = s.head.GetFloor()
	default:
		trimming, head := s.state()
		changeLog.Trim(tx, trimming, head, c.GetTrimTime())
		tx.Set([]byte{headSpace}, rsm.Encode(head))
	}
	// The rule is left out. The key service stores it, and this copy is refreshed only when it is used.
	s.trimming.Retention = nil
	tx.Set([]byte{trimmingSpace}, rsm.Encode(s.trimming))
	return nil, nil
}

// state returns the service's records, with the rule that is in force.
func (s *Service) state() (*wire.KVTrimming, *wire.KVHead) {
	s.trimming.Retention = s.config.Retention()
	return s.trimming, s.head
}

// Lead returns the trimmer for one term.
func (s *Service) Lead(rsm.Leadership) []rsm.Task {
	return []rsm.Task{history.NewTrimmer(s.state, func(now int64) []byte { return rsm.Encode(&wire.MachineHistoryCommand{TrimTime: now}) })}
}
