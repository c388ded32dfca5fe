package rsm

// The types here are public in both raftnode and client, whose docs describe them.
// They are the same in both, so that one interface or function can serve for either.

// NodeState is a node's place in its cluster.
type NodeState string

// SetAside is old data on a node's disk.
type SetAside struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

// BackupInfo describes a backup that has been written.
type BackupInfo struct {
	Index uint64
	Bytes int64
}
