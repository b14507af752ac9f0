_target_: seedbed.models.mlp.Linear
