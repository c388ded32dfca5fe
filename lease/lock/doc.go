// Package lock has a [Mutex] and an [Election] for the processes around a cluster.
// Import it with a node or a client, which supplies the keys and the session that
// they are built on.
//
// # The promise
//
// Callers get the lock in the order in which their requests reached the log, and a release
// wakes only the next. Unless a lease is revoked or a lock's key is tampered with,
// no two holders' contexts are running at the same moment. A caller whose lease has
// ended never gets the lock, and one that gives up leaves the queue.
//
// A holder can be paused just after checking its context, and act long after the
// lock has passed on. No lock can prevent that, so each holder has a fencing
// token, greater than all before it, by which its late writes can be refused. The
// cluster's own keys do so under [kv.WithFence].
//
// # Keys
//
// Each caller has one key, on its session's lease, under "quorate/lock/NAME/" or
// "quorate/election/NAME/", with the name escaped as in a URL's path. The key with
// the lowest revision holds the lock, and that revision is its token. Read these
// keys if you like, but do not write there.
package lock
