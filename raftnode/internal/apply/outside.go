package apply

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// CheckOutside refuses a machine's database that is ahead of the state by commands that are not in the log.
// A replica calls it before its first job.
func (a *Applier) CheckOutside(log core.Log) error {
	if a.Outside == nil {
		return nil
	}
	return a.Outside.CheckAhead(func(position uint64) (bool, error) {
		service, err := a.serviceAt(log, position)
		return service == rsm.Machine, err
	})
}

// serviceAt returns the service of the command at a position that the state has yet to reach, or zero if
// the log ends before it.
func (a *Applier) serviceAt(log core.Log, position uint64) (rsm.ServiceID, error) {
	last, err := log.LastIndex()
	if err != nil {
		return 0, err
	}
	// That many commands come before it, from the start of the next entry.
	before := position - a.cursor.GetPosition() - 1 + a.cursor.GetAhead()
	var entry unpacked
	for next := a.applied.Index + 1; next <= last; {
		entries, err := log.Entries(next, last+1, core.MaxApplyingBytes)
		if err != nil {
			return 0, err
		}
		for _, e := range entries {
			data, _, err := commandsOf(e)
			if err == nil {
				err = entry.read(data)
			}
			if err != nil {
				return 0, err
			}
			if before < uint64(len(entry.commands)) {
				return rsm.ServiceOf(entry.commands[before].service), nil
			}
			next, before = next+1, before-uint64(len(entry.commands))
		}
	}
	return 0, nil
}
