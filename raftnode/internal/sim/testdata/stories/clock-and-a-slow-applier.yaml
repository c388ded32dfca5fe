# The applier is slow to reach the entry that makes a lease overdue. The leader must not keep
# appending empty entries meanwhile, faster than the applier can take them.
seed: 1
founders: 2
short_reads: true
applier: {usual: 30ms}
steps:
    - {at: 300ms, do: hold a lease, by: 100ms, times: 3, every: 100ms}
    - {at: 300ms, do: hold a lease, by: 1.5s}
until: 600ms
