package rsm

// The types here are public in both raftnode and client, whose docs describe them.
// They are the same in both, so that one interface or function can serve for either.

// NodeState is a node's role in its cluster, or the reason that it has none.
type NodeState string

// SetAside is old data that a node moved to a subdirectory before it rejoined.
type SetAside struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

// BackupInfo describes a backup that has been written.
type BackupInfo struct {
	Index uint64
	Bytes int64
}
