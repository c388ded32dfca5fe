# Heartbeats got through and forwarded commands did not. The leader had nothing to commit, so it stayed.
seed: 1863
founders: 3
idle: true
faults_stay: true
steps:
    - {at: 700ms, do: drop large packets, host: leader}
until: 700ms
