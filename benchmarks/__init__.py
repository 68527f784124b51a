"""Measurements. Run them from the checkout, as in `python -m benchmarks.cost`."""
