// Package kvsvc is the replicated half of package kv: it applies puts and deletes on every
// replica, answers reads, and feeds watches.
//
// A key's record holds only its present value. Each change is also stored under its revision, with the
// record that it replaced (changes.go). A read of the past follows those back from the present record
// (history.go), and an index of deletions leads to keys that are gone (deletions.go). A watcher that is
// behind the changes in memory reads the stored ones in revision order.
//
// It is a part of the node, and is outside the project's compatibility promise: any release
// may change it. Programs use a [kv.Manager].
package kvsvc
