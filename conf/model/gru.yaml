_target_: seedbed.models.recurrent.Recurrent
cell: gru
width: 64
depth: 1
dropout: 0.0
