"""Average precision. NumPy only."""
