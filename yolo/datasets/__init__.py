"""Finding, checking, writing and opening labelled pictures. No TensorFlow."""
