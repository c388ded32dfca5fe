# Nothing commits while both voters' disks hang, so neither is behind the commit index.
seed: 1
founders: 2
steps:
    - {at: 100ms, do: hang the disk, host: a}
    - {at: 100ms, do: hang the disk, host: b}
until: 4s
