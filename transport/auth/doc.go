// Package auth says who is at the other end of a connection, and what they may
// do. Import it in any program whose node or client goes beyond loopback.
// [Credentials] turn on mutual TLS for either:
//
//	creds, err := auth.Load("/etc/quorate") // ca.crt, tls.crt and tls.key
//	…
//	node, err := raftnode.Start(ctx, raftnode.Config{TLS: creds, …})
//
// Each certificate has one [Role], written in its subject as the organizational
// unit "quorate-peer", "quorate-operator" or "quorate-client". The role sets
// which kinds of [Action] are open to its holder, and a node's Config.Authorize
// can also refuse any single [Request].
//
// Only a peer's certificate is accepted from a server. Host names are not
// checked, because members move: whoever holds a peer's certificate from a
// trusted CA is accepted as a server, at any address. So give each cluster a CA of
// its own.
package auth
