"""Pretrained files and ONNX graphs, read into the same layers and arrays as a Darknet model. No TensorFlow."""
