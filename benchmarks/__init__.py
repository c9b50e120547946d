"""Speed, measured beside peers. Run `python -m benchmarks.run`."""
