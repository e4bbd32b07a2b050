"""A soak test: many clients call `slicewright serve`, whose memory and invariants are checked."""
