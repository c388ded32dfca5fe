// Package apply runs committed entries through the services, and steps the leader's tasks.
//
// An [Applier] does the jobs that package core assigns, and reports back with core's events. It
// starts no goroutine and reads no clock of its own. It knows no service by name.
package apply
