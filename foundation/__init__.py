"""What everything stands on: the database, guarded outbound HTTP, callers, secrets and telemetry."""
