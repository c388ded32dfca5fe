package wire

import "bytes"

// Protocol is the version of the messages that this build sends to other processes and
// writes to the log. Raise it for any change that an older build would misread.
const Protocol = 2

// DigestProtocol is the first protocol at which replicas keep [Cursor.Digest].
const DigestProtocol = 2

// Known reports whether c has a cluster's ID, and not only a name.
func (c *Cluster) Known() bool { return len(c.GetId()) > 0 }

// Same reports whether c and d are the same epoch of the same cluster.
func (c *Cluster) Same(d *Cluster) bool {
	return c.Known() && bytes.Equal(c.GetId(), d.GetId()) &&
		c.GetEpoch().GetNumber() == d.GetEpoch().GetNumber() &&
		c.GetEpoch().GetSalt() == d.GetEpoch().GetSalt()
}
