"""The speed targets, measured. Run ``python -m benchmarks --help``."""
