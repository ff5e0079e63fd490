"""The rules: (record, input, time) gives (record, outputs). No I/O, no clock, no randomness."""
