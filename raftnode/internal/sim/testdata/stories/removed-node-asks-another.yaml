# A removed node with no seeds finds the only member through another removed node.
seed: 867908
founders: 1
steps:
    - {at: 20ms, do: set, names: [a, b, c]}
    - {at: 100ms, do: split, host: leader, other: leader, cuts: refuse connections}
    - {at: 500ms, do: move, host: leader, for: 16ms}
    - {at: 600ms, do: set, names: [b]}
until: 900ms
