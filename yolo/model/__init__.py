"""From Darknet layers to TensorFlow ops: forward pass, decoding, targets and loss."""
