_target_: digits.DigitsDataModule
batch_size: 64
