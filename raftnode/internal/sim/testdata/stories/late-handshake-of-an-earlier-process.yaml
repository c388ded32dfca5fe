# A host moves twice. The handshake from its second address arrives after the one from its third,
# while that stream is still opening, and leaves its peer with an address that nobody has.
seed: 811787
founders: 3
network: {usual: 30ms}
faults_stay: true
steps:
    - {at: 389.8ms, do: move, host: follower, for: 11ms}
    - {at: 401.7ms, do: move, host: follower}
until: 410ms
