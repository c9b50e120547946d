"""From the user's settings and the data to a complete plan. Nothing here imports TensorFlow."""
