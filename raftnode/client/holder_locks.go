package client

// FreesEarlierLocks lets an observer resume a lease on which an earlier process left
// locks, which [lease.Manager.ResumeSession] otherwise refuses. An observer can safely
// delete them later, since that process can no longer renew the lease.
func (nameHolder) FreesEarlierLocks() {}
