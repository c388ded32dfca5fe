# The leader's heartbeats arrive, and its snapshots do not. It cannot commit without the voters
# that need one, though they could elect another leader.
seed: 18306
founders: 5
keep_entries: 1
faults_stay: true
steps:
    - {at: 0s, when: it acknowledges entries, do: drop, times: 2, host: it, messages: snapshots}
    - {at: 65.5ms, do: isolate, times: 6, every: 50ms, host: leader, for: 74ms, cuts: refuse connections}
    - {at: 100ms, do: propose bulk, host: leader}
until: 300ms
