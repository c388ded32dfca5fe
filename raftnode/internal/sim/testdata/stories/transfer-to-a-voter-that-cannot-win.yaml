# The leader is to leave, and the first voter that it would hand over to reaches only the leader. The
# transfer deposes the leader, which has the longest log and is elected again. It must not then
# repeat the same transfer, or nothing else gets done.
seed: 1
founders: 4
network: {usual: 1ms}
applier: {usual: 5ms}
faults_stay: true
steps:
    - {at: 300ms, do: cut, host: b, other: c}
    - {at: 300ms, do: cut, host: b, other: d}
    - {at: 300ms, do: grant many, by: 300ms}
    - {at: 400ms, do: remove, names: [a]}
until: 500ms
