# A newcomer stops while it restores its database, after the snapshot has been installed. It restores
# it again at the next start, and counts as having applied the snapshot.
seed: 20630
founders: 3
keep_entries: 1
outside: database
fail_one_hook_in: 3
network: {usual: 30ms}
disk: {usual: 5ms}
applier: {usual: 5ms, worst: 50ms, one_in: 30}
scheduler: {usual: 5ms, worst: 150ms}
lose_one_in: 100
steps:
    - {at: 310ms, do: add a learner, names: [d]}
    - {at: 1.2s, when: it starts a read, do: wipe, host: it, for: 1ms}
    - {at: 1.2s, do: propose}
    - {at: 1.2s, do: watch, times: 2, every: 50ms, host: leader}
until: 2.5s
