"""One LightningModule per file. A task owns the output shape, loss, default metrics and prediction table."""
