"""Runs Hydra multiruns. Adding a model or a data set requires no change here.

compose.py turns overrides into jobs, plan.py groups them into work items, and runner.py submits those to a launcher
(launcher/). In each worker, work.py trains them with an executor (executors/).
"""
