// Package conformance has tests only. They judge package etcdapi by etcd's own software: an embedded etcd
// that must give the same answers, clientv3 with its concurrency package, and etcdctl.
//
// It is a module of its own so that the library does not depend on those. Keep its dependencies at the
// versions of examples/benchmark, which then shares their compiled packages.
package conformance
