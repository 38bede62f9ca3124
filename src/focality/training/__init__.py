"""The LightningModule, its data, the callbacks and W&B."""
