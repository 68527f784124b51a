"""Sends a call in an interface's dialect and records the reply, repairing nothing."""
