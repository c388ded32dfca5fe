package rsm

import "cmp"

// Rejection is a user's machine refusing a command or a query. It is public as
// raftnode.Rejection and client.Rejection, and survives the wire whole.
type Rejection struct { //nolint:errname // It is an answer more than a fault, and is named as users speak of it.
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
