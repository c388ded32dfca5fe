// Package leasesvc is the replicated half of package lease: it applies lease commands on
// every replica, and ends overdue leases on the leader.
//
// It is a part of the node, and is outside the project's compatibility promise: any release
// may change it. Programs use a [lease.Manager].
package leasesvc
