package rsm

// Packages raftnode and client both export the types in this file, and document them. Sharing the
// types lets one interface or function work with either a node or a client.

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
