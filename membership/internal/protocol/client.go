// Package protocol has what both sides of membership need: the Manager in package membership,
// and the replicated service in package membersvc.
package protocol

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
)

// Client is the underlying type of membership.Manager. Declaring it here lets package membersvc
// build a Manager by conversion, so that package membership exports no constructor.
type Client struct{ conn rsm.Conn }

// NewClient returns a Client that calls the service through conn.
func NewClient(conn rsm.Conn) *Client { return &Client{conn} }

// Conn returns the connection to the service.
func (c *Client) Conn() rsm.Conn { return c.conn }

// EventMoreRoster is the type of an event that continues a roster too large for one message.
const EventMoreRoster = "more"

// Message is a pointer to the protobuf message M.
type Message[M any] interface {
	*M
	proto.Message
}
