// Package enroll is how a data directory gets a seat, keeps its place among the
// others, and gets another after losing it.
//
// One configuration serves for every start, because a node acts on what it
// finds and not on a flag. A directory without a seat surveys its seeds
// ([Enroller.Seek]): if any knows a cluster it asks to join, and only if none
// does, and every founder is present and blank, is one founded. A seated node
// looks for the others whenever it has no leader, and brings its name and
// address in the roster up to date ([Enroller.Tend]). On the other side, any
// member judges claims ([Enroller.Judge]).
//
// A directory belongs to one epoch of its cluster. It leaves that only for a newer
// one to which an operator has added it, when its own has no leader, and as a blank
// disk ([Enroller.Follow]). A new epoch does not begin beside one that works
// ([Enroller.AwaitEpoch]). A damaged directory gives its seat up once the others have a
// leader without it ([Enroller.ReplaceDamaged]).
//
// The rules of founding, and the diagnosis of a cluster with no leader, are pure
// functions of a survey.
package enroll
