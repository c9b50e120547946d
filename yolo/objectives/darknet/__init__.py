"""Darknet's own losses, as in AlexeyAB's fork.

Darknet defines no loss, only a delta that each head passes back, and several of those are the gradient of nothing.
So each module here computes a head's delta: an array like the head's input, with the sign of minus the gradient.
"""
