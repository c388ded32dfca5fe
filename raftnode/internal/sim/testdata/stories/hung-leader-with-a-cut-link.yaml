# The leader reaches only one follower, and its own disk hangs, so it can commit nothing. Its
# heartbeats must not keep that follower from electing the other.
seed: 1
founders: 3
faults_stay: true
steps:
    - {at: 100ms, do: cut, host: a, other: c}
    - {at: 200ms, do: hang the disk, host: a}
until: 2s
