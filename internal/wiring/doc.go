// Package wiring is what a node needs of the public packages and a program does
// not.
//
// Packages membership, lease and kv each keep their replicated side unexported,
// and hand it to a node as one of the interfaces here.
// So nothing outside this module can name any of it, and it may change.
package wiring
