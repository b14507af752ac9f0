_target_: seedbed.tasks.classification.Classification
