_target_: null # for a LightningModule that has its own train_dataloader
