// Package enroll drives the state machine in package fsm, which decides how a data directory gets
// a seat, keeps it, and gets another after losing it. This package decides nothing. It turns the
// node's calls into events, and carries out the effects on the network, the directory and the replica.
package enroll
