"""The agent card: its model, and reading, checking, writing and signing it. No I/O."""
