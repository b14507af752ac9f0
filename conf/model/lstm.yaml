_target_: seedbed.models.recurrent.Recurrent
cell: lstm
width: 64
depth: 1
dropout: 0.0
