"""What the gateway keeps about tasks, and the SQL that reads and writes it."""
