// Package membersvc is the replicated side of package membership. It is a part of the node and is
// outside the compatibility promise: programs use a [membership.Manager].
package membersvc
