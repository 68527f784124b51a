"""Workspaces: groups of callers that have agents and money of their own."""
