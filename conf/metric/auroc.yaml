# The area under the ROC curve, averaged over one-vs-rest classes or labels.
_target_: seedbed.metrics.by_name
name: auroc
