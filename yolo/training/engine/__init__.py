"""A run's state, its step, its loop and its checkpoints."""
