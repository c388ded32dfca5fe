// Package transport carries quorate's traffic over gRPC, on one port.
//
// It is a part of the node and the client, and is outside the compatibility promise: its API may
// change in any release. Programs import packages raftnode and client instead, and the subpackage
// auth, which the promise covers.
//
// A [Server] answers all incoming calls. A [Mesh] keeps one seat's streams to the other seats; a
// seat is a Raft node ID. A [Conn] is a single connection to a single node, for probes and for a
// client's calls. All dialling goes through a [Network], which tests replace.
//
// A replica never receives a frame that comes from another cluster or epoch, from a seat that was
// removed, or from a second process on a seat whose first process still answers, nor one that was
// addressed to another seat. Delivery is not guaranteed: any frame may be lost. Over TLS, no
// request is served unless the caller's role allows it.
package transport
