package rsm

// ProposeOption changes a command for the user's machine. Nodes and clients
// share the type, so that one interface can describe both.
type ProposeOption func(*Command)

// ReadOption changes a read of the user's machine.
type ReadOption func(*Query)

// WithKey sets [Command.Key].
func WithKey(key string) ProposeOption { return func(c *Command) { c.Key = key } }

// Stale sets [Query.Stale].
func Stale() ReadOption { return func(q *Query) { q.Stale = true } }

// AtLeast asks for a stale read that first waits until the node has applied the command at the
// given position.
func AtLeast(position uint64) ReadOption {
	return func(q *Query) { q.Stale, q.AtLeast = true, position }
}

// MachineCommand returns the command that carries body to the user's machine.
func MachineCommand(body []byte, options []ProposeOption) Command {
	return withOptions(Command{Service: Machine, Body: body}, options)
}

// MachineQuery returns the query that carries body to the user's machine.
func MachineQuery(body []byte, options []ReadOption) Query {
	return withOptions(Query{Service: Machine, Body: body}, options)
}

func withOptions[T any, O ~func(*T)](request T, options []O) T {
	for _, option := range options {
		option(&request)
	}
	return request
}
