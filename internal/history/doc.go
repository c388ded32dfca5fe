// Package history watches and trims the changes to a service's keys. The key service and the history
// of the user's machine share it.
//
// A service stores each change in its [Log], and after the commit publishes it to its [Recent]. A
// [Feed] turns those into the messages of one watch, and on the caller's side [Follow] turns the
// messages into updates. A [Mux] serves many watches of ranges to one reader in this process.
// A [Trimmer] proposes the commands that call [Log.Trim].
//
// Changes are numbered by revision, which is the position of the command that made them.
package history
