"""How events become a task and how ids cross the gateway. Pure functions: nothing here awaits."""
