// Package wire holds the protobuf messages that are stored in the log and the state or sent
// between processes. The gRPC stubs are in the separate package rpc, so that a service can
// use these messages without linking gRPC.
//
// Field numbers are part of the storage format and of the protocol: add, and
// never renumber or reuse.
package wire

//go:generate ../../.ci/tool buf generate
