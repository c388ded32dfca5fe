// Package membership says who is in a cluster, and changes it.
//
// Import it to call a [Manager], which a node and a client both return from
// their Members method.
//
// A caller never drives a change step by step. An [Operation] edits the goal,
// a replicated statement of which names should be voters and learners, and the
// leader moves the [Roster] towards that goal. So an operation needs no
// address, may come before or after its machine starts, and survives any
// change of leader. The package promises that:
//
//   - any sequence of requests, repeated, overlapping or contradicting, ends at
//     the last thing asked for;
//   - no step is taken that the healthy members cannot commit;
//   - whatever cannot go on says what it is waiting for;
//   - one machine is one member, whatever its address or its name's spelling,
//     and a blank disk never votes in an old seat.
//
// Observers, which have no log, are no part of the goal. They join and leave by
// themselves, through package client, and [Manager.Remove] takes one out at once.
package membership
