package membership

import (
	"context"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// recordingConn keeps the commands that it is given, and applies none.
type recordingConn struct {
	rsm.Conn
	commands []rsm.Command
}

func (c *recordingConn) Propose(_ context.Context, command rsm.Command) ([]byte, error) {
	c.commands = append(c.commands, command)
	return nil, rsm.NotApplied(rsm.ErrClosed)
}

// A client or a node may resend a command for longer than the cluster keeps the operation's key.
func TestEachRequestHasAnIdempotencyKeyOfItsOwn(t *testing.T) {
	conn := &recordingConn{}
	for range 2 {
		_, _ = (*Manager)(protocol.NewClient(conn)).Add(t.Context(), "a", WithKey("ticket"))
	}
	if got := conn.commands; len(got) != 2 || got[0].Key == "" || got[0].Key == got[1].Key {
		t.Fatalf("sent %+v", got)
	}
}
