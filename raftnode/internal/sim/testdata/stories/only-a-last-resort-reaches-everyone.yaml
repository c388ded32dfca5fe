# A leader that is to leave is cut off from one voter, and the other is a last resort.
seed: 867584
founders: 3
faults_stay: true
steps:
    - {at: 0s, do: prefer a leader, host: c, seed: 53344}
    - {at: 900ms, do: mute, host: leader, cuts: refuse connections}
    - {at: 989.3ms, do: isolate, host: leader}
until: 1.2s
