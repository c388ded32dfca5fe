// Quorate runs a node of a cluster, and asks a cluster about its members, leases
// and keys or changes them.
//
//	quorate serve --dir /var/lib/quorate
//	quorate members
//	quorate replace app-1 app-3
//
// "quorate help" lists the commands and the exit codes, and "quorate COMMAND --help" has each one's
// flags. docs/cli.md is the guide. This is the reference for scripts, which can rely on the names of
// commands and flags, the JSON and the exit codes. Later releases may add to those. What is printed
// without --json is for people, and may change.
//
// # Values
//
//   - A number is decimal: 030 is 30.
//   - A duration is written as 500ms, 1h30m, 30d, 2w or "5 min". A lone number is seconds for a TTL
//     and for --timeout, and needs a unit elsewhere.
//   - A switch is true or false, yes or no, on or off, 1 or 0.
//   - An address is HOST, HOST:PORT or [::1]:7400. The default port is 7400, and 2379 for etcd's API,
//     whose address may also be a URL.
//   - A list of addresses has commas, semicolons or spaces. In any list, empty items and repeats are dropped.
//   - A list of names has commas or line breaks, since a name may hold spaces and punctuation. So "a b c",
//     a:b:c, node-${N} or a lone 3 is refused, unless the cluster has such a member or add has asked for
//     one. In --founders it is accepted if each founder has a seed.
//   - A --tag may be a list: rack=4,disks=a,b is two tags. In --register, commas belong to the value, so
//     QUORATE_REGISTER holds one key.
//
// A value means the same on the command line and in a variable. One that is refused is a usage error.
//
//   - An empty or blank value is the flag's default. It is refused for --seeds, --listen, --certs, --cluster,
//     --cluster-id, --dry-run, --lease, --after, --revision, --if-revision, --if-absent, --fence and the
//     rules of policy, and for --founders without seeds.
//   - Spaces or a carriage return around a value are trimmed. Around a path they are refused, since a
//     directory of that very name may hold data.
//   - A value in quotes, or one that starts with $NAME, is refused, because no shell has processed it.
//     Only --reason takes any text.
//   - A path is refused if it starts with ~, or holds a control character, "${" or "$(". Write ./~ for a
//     directory of that name.
//   - A value that is itself a flag is refused, as in "--key $UNSET --dry-run".
//
// # Variables
//
// A flag can come from QUORATE_<FLAG>, such as QUORATE_ELECTION_TIMEOUT. The command line wins. So that
// no variable can widen a delete or add a fence, there is none for --prefix, --every-key, --batches,
// --revision, --limit, --reverse, --keys-only, --count and --previous, for the fence of put, del and txn,
// or for the flags of "history retain".
//
// A command ignores the variables of other commands' flags, so one environment works for both serve and
// get. These are never silently ignored:
//
//   - With QUORATE_CLUSTER or QUORATE_CLUSTER_ID, every command that reaches a cluster, or reads a data
//     directory or a backup, refuses any other cluster.
//   - With QUORATE_DRY_RUN, unless it is false, membership operations make a dry run, and commands that
//     only read run as usual. Every other command is refused.
//   - QUORATE_DIR is refused by certs, so that ca.key does not land in a data directory.
//   - With QUORATE_MIXED_TLS, every command prefers --certs to --insecure. Otherwise the two conflict,
//     except under serve --mixed-tls.
//   - A name that resembles a setting, such as QUORATE_DRYRUN, is refused, and the right one is suggested.
//   - Any other QUORATE_ name gets a warning, unless it is one that Kubernetes sets for a service.
//
// # Output
//
// No text from the cluster reaches a terminal as a control code. A key or value that is not a plain line
// of text is shown in quotes, with Go's escapes. "get --raw" writes the exact bytes, unless to a terminal.
//
// A standard error that nobody reads delays a command's messages or its exit by at most 2 s, and one whose
// reader has gone ends no command. Log lines are queued, up to 8 MiB, or 256 KiB once the reader has
// stalled. The oldest are dropped, and status and the metrics count them. Results are never dropped: a
// command waits for the reader of its standard output until it is interrupted, and exits with 141 if that
// reader has gone.
//
// # JSON
//
// With --json, standard output is JSON or empty, except from completion. Each command prints one line, and a
// watch one for each event. An array or a map is never null, a duration is in seconds, to the millisecond, and a
// lease's ID is a string. A key or value that is not UTF-8 is null, and its bytes are in key_base64 or
// value_base64:
//
//	{"key":"k","value":null,"value_base64":"AP4=","revision":7,"lease":""}
//
// Below, name{…} is an object and name[…] an array of objects.
//
// Nodes and members:
//
//	status         name, id, address, cluster, cluster_id, epoch, state, verdict, remedies,
//	               waiting_for, warning, leader, term, commit, applied, leases, live_leases,
//	               overdue_leases, unloaded_leases, reaped_leases, slow_applies,
//	               last_slow_apply, dropped_log_lines, set_aside[path, bytes],
//	               latencies[stage, of, count, mean_seconds, p50_seconds, p99_seconds,
//	                 max_seconds, running_seconds, buckets[up_to_seconds, count]],
//	               with TLS: certificate_expiry,
//	               while any node has --mixed-tls: tls_migration{safe, waiting_for,
//	                 nodes[name, problem, accepts], connections, quiet_seconds,
//	                 callers[kind, name, address, connected, idle_seconds], more_callers}
//	members        version, joint, leader, protocol, machine, machine_version, held_back_by,
//	               placement{preferred, last_resort, unmet}, goal[name, role, after],
//	               members[name, id, role, address, healthy, lag, last_contact_seconds,
//	                 lag_is_lower_bound, last_contact_is_lower_bound, zone, tags, build,
//	                 library, protocol, machine, machine_version, changing_disk, lease]
//	watch members  type, version, joint, leader, and what the type adds
//	an operation,  key, state, waiting_for, request, by, reason, superseded_by, dry_run,
//	op, cancel     effects; ops prints an array of those
//	policy         open, voters, dead_after_seconds, remove_after_seconds, leader_members,
//	               leader_zones, last_resort
//	transfer       leader
//	raise-version  machine, machine_version
//	can-stop       safe, reason
//
// In those:
//
//   - A node's state is waiting, learner, follower, leader or removed. Its id, cluster_id and leader are ""
//     while it has none. It accepts plaintext, both, tls or unknown. A latency is "of" a peer or a service,
//     and is not rounded.
//   - A member's lag and last_contact_seconds are null while there is no leader. An observer's always are,
//     its address is "", and it has a lease while it is up.
//   - If a v0.1.0 server answered, the cluster's versions are null, and a member's are 0. The servers in
//     held_back_by lack a version which another has.
//   - In the goal, the role of a member that is to leave is none, and after lists the newcomers that it waits for.
//   - An operation's state is running, done, superseded or cancelled. In a dry run it is the state that the
//     operation would have at first. The operation is printed even if the wait for it times out or is interrupted.
//   - An event of type roster adds members and goal, and replaces all that the reader knew. It comes first,
//     and again whenever changes could not be delivered one by one. The types joined, left, changed and
//     health add member, and goal adds goal. The types leader and joint say that the field of that name changed.
//
// Keys, leases and a program's machine:
//
//	get            key, value, revision, created, version, lease ("" for none)
//	list           an array of those; --keys-only makes value null; with --count: count
//	put, del       revision (not after --batches); for a prefix: deleted;
//	               with --previous: previous, an array of what get prints
//	txn            succeeded, revision, results[entries, more, count]
//	history …      oldest, latest, bytes, retention_seconds, retention_bytes
//	watch keys     type, and what the type adds
//	lease …        id, ttl_seconds, remaining_seconds; lease list prints an array of those,
//	               and lease keys an array of {key}
//	machine get    key, value; machine list prints an array of those
//	machine watch  as watch keys, with position in place of revision, and no lease
//	machine query, result or result_base64, or else rejection{code, message}
//	machine propose
//
// "machine list" and "lease list" print a page at a time, and --timeout applies to each. If a page fails, the
// array is left open. The types of "watch keys" are:
//
//   - entry, with what get prints: under --list, a key that exists.
//   - watching, with resume: the watch is in place, at first or again.
//   - put and delete, with what get prints, resume, and previous if there is one. A delete has an empty
//     value, and if the end of a lease caused it, that lease.
//   - interrupted, with resume and reason: changes have stopped arriving, and the command keeps trying.
//
// Give the last resume to --after to miss nothing. Where one revision deleted several keys and only some
// were read, all are printed again.
//
// Backups and the rest:
//
//	backup         index, bytes
//	restore,       name, cluster, cluster_id, epoch, index;
//	recover,       with --salvage: synced_index, set_aside;
//	import         for import: revision, keys, leases
//	inspect        name, cluster, cluster_id, epoch, epoch_pending, taken (of a backup),
//	               term and index (of the last entry), commit, applied, joint, keys, leases,
//	               members[name, id, role, address], machine, machine_version, machine_keys,
//	               digest, removed, set_aside
//	certs          ca, certificates[dir, name, role, expires, written, hosts]
//	version        version, protocol, go
package main
