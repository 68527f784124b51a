"""Content, which is whatever a caller or an agent has said, and its encryption in the store."""
