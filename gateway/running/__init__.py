"""Carrying tasks: this node, a runner for each task that it holds, and the couriers that talk to agents."""
