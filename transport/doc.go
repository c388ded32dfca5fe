// Package transport carries quorate's traffic over gRPC, on one port.
//
// A [Server] answers everything that arrives. A [Mesh] keeps one seat's streams
// to the other seats. A [Conn] is a single connection to a single node, for
// probes and for a client's calls. All dialling goes through a [Network], which
// tests replace.
//
// The package promises that no frame reaches a replica from another cluster,
// epoch or protocol, from a seat that was dropped, from a second process on a
// seat whose first still answers, or when it was meant for another recipient.
// It does not promise delivery: any frame may be lost. With TLS, no handler sees
// a request that the caller's role does not allow.
//
// It is for packages raftnode and client. Programs import those instead, and its
// subpackage auth. They cannot serve or dial through it, which takes an internal
// type, and its types may change in any release.
package transport
