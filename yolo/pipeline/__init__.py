"""From records to augmented batches, in TensorFlow ops only."""
