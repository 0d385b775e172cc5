"""What changes the weights: optimizers, and the schedules and schedulers that change their rate."""
