"""Validation of a job before it trains."""
