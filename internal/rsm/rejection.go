package rsm

import "cmp"

// Rejection is the error with which a user's machine refuses a command or a query. It is
// public as raftnode.Rejection and client.Rejection. Both fields reach a remote caller.
type Rejection struct { //nolint:errname // It is a normal outcome of a command, and this is its public name.
	// Code is for programs to tell one refusal from another.
	Code string
	// Message is for people.
	Message string
}

func (r *Rejection) Error() string { return cmp.Or(r.Message, r.Code, "rejected") }

// Is makes a Rejection match any other with its code.
func (r *Rejection) Is(target error) bool {
	other, ok := target.(*Rejection)
	return ok && other != nil && other.Code == r.Code
}
