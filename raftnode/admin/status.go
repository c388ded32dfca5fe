package admin

import (
	"github.com/google/uuid"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// statusOf returns a node's status as a client would get it. The conversion compiles only
// while the two types have the same fields.
func statusOf(s raftnode.Status) client.NodeStatus {
	s.CertificateExpiry = s.CertificateExpiry.UTC()
	return client.NodeStatus(s)
}

// idText formats id as a string, which is empty for the zero UUID.
func idText(id uuid.UUID) string {
	if id == uuid.Nil {
		return ""
	}
	return id.String()
}
