_target_: seedbed.tasks.multilabel.Multilabel
