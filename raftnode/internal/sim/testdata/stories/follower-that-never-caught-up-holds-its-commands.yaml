# A follower sent no command until it had caught up, which it could not, so the leader saw nothing wrong.
seed: 786955
founders: 3
idle: true
network: {usual: 1ms}
disk: {usual: 1ms}
lose_one_in: 20
faults_stay: true
steps:
    - {at: 900ms, do: slow the disk, host: follower, by: 362ms}
    - {at: 3.6s, do: cut one way, host: leader, other: follower, seed: 2113}
    - {at: 3.6s, do: drop large packets, host: leader}
until: 3.6s
