"""Prediction and evaluation with stored runs."""
