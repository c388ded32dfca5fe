// Package etcdapi serves etcd's v3 API for a node, so that etcd's clients in any language, and
// kube-apiserver, can use a quorate cluster. A program that does not import it links none of it.
//
// There is no second store: the keys, revisions and leases are those of the node's managers. A caller has the
// same certificate, role and Authorize hook as on the node's own port. docs/etcd.md lists every difference
// from etcd.
package etcdapi
