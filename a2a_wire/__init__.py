"""The A2A protocol: types, errors, the lifecycle, `Agent`, and a server and a client per dialect."""
