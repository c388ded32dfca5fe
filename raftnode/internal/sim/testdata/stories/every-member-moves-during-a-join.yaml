# A node is waiting to be added when every member moves. It must not spend a request's whole timeout
# on each address that it had found before.
seed: 26920
founders: 3
steps:
    - {at: 0s, when: it proposes a change of members, do: cancel, host: it}
    - {at: 300ms, do: add, host: follower, names: [d]}
    - {at: 500ms, do: move, host: c}
    - {at: 566.9ms, do: move, times: 2, every: 50ms, host: follower}
    - {at: 600ms, do: add, host: follower, names: [d]}
until: 800ms
