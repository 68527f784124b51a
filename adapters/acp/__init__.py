"""ACP agents as agents. The `connector` gives each task a `turn`, in one of the `sessions` of one `process`."""
