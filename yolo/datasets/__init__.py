"""Finding, checking, writing and opening labelled images. No TensorFlow."""
