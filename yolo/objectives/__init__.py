"""One module for each way to train a head: its targets, its loss and its normaliser."""
