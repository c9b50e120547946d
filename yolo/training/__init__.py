"""Planning a run, the training step and the loop."""
