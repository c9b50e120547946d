"""Typed settings, and the flags and help derived from them. No TensorFlow."""
