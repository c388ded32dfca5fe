# A follower's answer to a probe must not pass for a sign that entries reach it.
seed: 872592
founders: 3
faults_stay: true
steps:
    - {at: 2.9s, do: isolate, host: leader, for: 1.453s}
    - {at: 3.3s, do: cut one way, host: b, other: leader, for: 677ms, cuts: refuse connections}
    - {at: 5.1s, do: cut one way, host: c, other: leader}
    - {at: 5.6s, do: isolate, host: leader, for: 27ms, cuts: refuse connections}
    - {at: 5.7s, do: drop large packets, host: a}
until: 5.72s
