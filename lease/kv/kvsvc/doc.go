// Package kvsvc is the replicated half of package kv: it applies puts and deletes on every
// replica, answers reads, and feeds watches.
//
// It is a part of the node, and is outside the project's compatibility promise: any release
// may change it. Programs use a [kv.Manager].
package kvsvc
