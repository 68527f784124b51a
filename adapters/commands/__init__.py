"""Commands as agents. The `connector` runs one for each task, and `output` turns what it writes into events."""
