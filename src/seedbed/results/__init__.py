"""Reading, writing, migrating and fingerprinting the files of a run. Nothing here imports torch."""
