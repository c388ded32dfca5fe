# The only voter's disk hung in a write of the commit index, with no entry waiting behind it. It went
# on reporting itself healthy.
seed: 232790
founders: 1
idle: true
steps:
    - {at: 6.3s, when: it commits a change of members, do: hang the disk, host: it}
    - {at: 6.4s, do: replace, names: [a, c]}
until: 11.4s
