# The leader is asked to leave, and only its own link makes the change look unsafe.
seed: 1
founders: 3
faults_stay: true
steps:
    - {at: 100ms, do: cut, host: a, other: c}
until: 2s
