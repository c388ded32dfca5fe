package leasesvc

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// lockPrefixes are where package lock keeps its keys.
var lockPrefixes = []string{"quorate/lock/", "quorate/election/"}

// hasLocks reports whether a lease that is not overdue has a key of a lock or an election.
func hasLocks(view *rsm.View, id lease.ID, r record) bool {
	if r.attachments == 0 || r.deadline <= view.Now() {
		return false
	}
	for _, prefix := range lockPrefixes {
		for range view.Prefix(attachmentKey(id, rsm.KV, []byte(prefix))) {
			return true
		}
	}
	return false
}
