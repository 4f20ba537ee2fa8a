"""Time pgdbscan against baselines, and check that the outputs match. Run `python -m benchmarks --help`."""
