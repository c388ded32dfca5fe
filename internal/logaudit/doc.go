// Package logaudit decides whether a Raft log on disk still holds every write that
// was synced. It does no I/O and does not import the storage engine: package storage
// reads the files into an [Evidence], and a simulator can build one from a model disk.
//
// Pebble cannot make this decision. It opens a manifest or a write-ahead log (WAL)
// that has lost its end, and does not notice a missing WAL. That is right for a write
// torn by a crash, which was never acknowledged. It is unsafe for a synced write,
// because the node would forget an entry or a vote that other nodes rely on.
//
// The decision relies on these rules, which the log's writer keeps:
//
//   - Synced writes are numbered 1, 2, 3 and so on, and each stores its number.
//   - A write is synced before any later record, or the WAL's trailer, is written. Only
//     a truncation, which drops a prefix of the log, is not synced.
//   - A WAL is synced before the next one is created.
//   - Each record of the manifest is synced before the next is written, and the first
//     before the manifest is used.
//   - [Synced] is updated only after the sync that it describes.
package logaudit
