"""The steps of one run, which seedbed/run.py puts in order."""
