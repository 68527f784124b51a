"""`capture_seconds`: keeps the raw exchanges between the gateway and an agent, without their credentials."""
