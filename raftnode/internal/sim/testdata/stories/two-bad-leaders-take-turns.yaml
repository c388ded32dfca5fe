# Two voters that could commit nothing kept stepping down and electing each other.
seed: 600669
founders: 5
faults_stay: true
steps:
    - {at: 600ms, do: split, host: leader, other: e}
    - {at: 1.2s, do: drop large packets, host: follower}
until: 2.5s
