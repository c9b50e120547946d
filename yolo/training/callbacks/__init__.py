"""What watches a run: the metrics log, TensorBoard and the report."""
