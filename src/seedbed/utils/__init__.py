"""Helpers that know nothing of data, models or jobs."""
