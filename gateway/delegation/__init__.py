"""Delegation: the terms that a task runs under, its token, its tree, handoffs and result contracts."""
