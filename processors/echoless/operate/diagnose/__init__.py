"""Find the loops in an existing sync: `sources` > `sightings` > `trails` > `signs` and `causes` > `proposal`."""
