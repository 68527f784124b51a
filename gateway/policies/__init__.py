"""Content policies: what may go to an agent, and what may come back."""
