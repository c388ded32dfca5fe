version: v2
# The strictest rules: no message, field, enum value or call is deleted, renamed,
# renumbered or given another type.
breaking:
  use: [FILE]
