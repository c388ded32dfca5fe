// Quorate runs a node of a cluster, and asks a cluster about its members, leases
// and keys or changes them.
//
//	quorate serve --dir /var/lib/quorate
//	quorate members
//	quorate replace app-1 app-3
//
// "quorate help" lists the commands. Their names, their JSON and the exit codes
// are stable, for scripts to rely on; what is printed for people is not.
package main
