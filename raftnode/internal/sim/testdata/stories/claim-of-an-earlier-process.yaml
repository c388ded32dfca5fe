# Two nodes swap addresses, and swap back while the claims for the first swap are on their way.
# Those are applied after the new processes have found the roster up to date.
seed: 1
founders: 5
steps:
    - {at: 100ms, do: swap addresses, host: b, other: c, for: 1ms}
    - {at: 100ms, do: hold back, for: 1s, by: 500ms, messages: append replies}
    - {at: 100ms, when: it admits a node, do: swap addresses, host: b, other: c, for: 1ms}
until: 2s
