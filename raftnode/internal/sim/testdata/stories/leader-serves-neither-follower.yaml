# One follower's commands did not reach the leader, and the other could not get its snapshot.
seed: 431987
founders: 3
idle: true
keep_entries: 1
network: {usual: 5ms}
lose_one_in: 20
faults_stay: true
steps:
    - {at: 88.8ms, do: propose once, times: 2, every: 60ms}
    - {at: 1.5s, do: drop large packets, host: leader}
until: 1.5s
