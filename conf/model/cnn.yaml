_target_: seedbed.models.cnn.CNN
channels: [16, 32] # the output channels of each stage
kernel_size: 3 # or one per stage
convolutions: 1 # in each stage, or one number per stage
padded: true
pool: 2 # max pooling after each stage; 1 for none
norm: batch # or null
activation: relu
readout: flatten # or average
hidden: [128] # dense layers before the output
dropout: 0.3 # before each dense layer
drop_features: true # false omits the dropout before the first of several dense layers
balanced: true # scale the layers so that one learning rate works for the convolutions and the dense layers
