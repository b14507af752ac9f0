"""Executors: interchangeable ways to train a group of jobs. registry.py lists them in order of preference."""
