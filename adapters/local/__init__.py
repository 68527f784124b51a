"""Agents that the gateway runs itself. `pool` keeps an `agent` for each, whose `connector` works on its `tasks`."""
