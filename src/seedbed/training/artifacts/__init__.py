"""The files that a run writes, and the fingerprints that decide whether it is reused."""
