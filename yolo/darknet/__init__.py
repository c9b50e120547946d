"""Darknet's .cfg and .weights formats. NumPy only."""
