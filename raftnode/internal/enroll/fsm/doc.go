// Package fsm makes every decision about how a data directory gets a seat, keeps it, and
// gets another after losing it. It is a state machine: it has no goroutine, lock or clock,
// and does no I/O. Package enroll drives it.
//
// The driver starts a [Job], such as [Seek] or [Serve], and passes each [Event] to
// [Enrollment.Step]. Step returns the work to do as [Effect] values. I/O and timers are
// [Call] effects, whose outcomes come back as [Result] events. Several jobs may run at once.
//
// A node needs no bootstrap flag, because it acts on what a survey finds. A survey probes
// the seeds and every other known address in parallel.
//
//	seek.go       a directory without a seat joins a cluster, or founds one
//	founding.go   the conditions for founding
//	callers.go    a founder that lost its disk finds its former cluster
//	second.go     an only voter stops if the cluster that it displaced is alive
//	admission.go  a member answers another node's claim
//	dialback.go   a member dials a newcomer back ahead of time
//	serve.go      a member looks for peers while it has no leader, and updates its roster entry
//	diagnosis.go  a member explains why it has no leader
//	damage.go     a damaged directory gives up its seat
//	newepoch.go   a restored or recovered directory waits until its epoch may begin
//	epoch.go      a directory moves to a newer epoch
package fsm
