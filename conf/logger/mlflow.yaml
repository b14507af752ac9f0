# Requires pip install -e '.[mlflow]'. The tag `sweep` holds the name of the sweep directory.
mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  experiment_name: seedbed
  tracking_uri: null # $MLFLOW_TRACKING_URI, or else sqlite:///logs/mlflow.db
  run_name: null # the job's overrides
