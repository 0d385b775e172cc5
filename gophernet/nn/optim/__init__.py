"""What changes the weights: optimizers, and the schedules that change their rate."""
