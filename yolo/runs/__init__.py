"""Run folders, Saver checkpoints, and finding the model that a path means."""
