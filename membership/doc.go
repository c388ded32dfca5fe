// Package membership lists and changes the members of a cluster.
//
// Import it to call a [Manager], which a node and a client both return from
// their Members method.
//
// A caller never drives a change step by step. An [Operation] edits the goal, a replicated table of
// the names that should be voters and learners. The leader then moves the [Roster], which is the
// actual membership, towards that goal. So an operation needs no address, may be started before or
// after the node that it concerns is started, and survives any change of leader. The package
// promises that:
//
//   - after any sequence of requests, even repeated, overlapping or contradictory
//     ones, the cluster ends up as the latest requests asked;
//   - the leader takes no step that the healthy members cannot commit;
//   - an operation that is blocked says what it is waiting for;
//   - one host is one member, whatever its address or the spelling of its name;
//   - a node that has lost its disk never votes under its old Raft node ID.
//
// Observers have no log, and are not part of the goal. They join and leave by
// themselves, through package client. [Manager.Remove] removes one at once.
package membership
