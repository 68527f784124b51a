"""Child processes. Each `program` runs under a `watchdog`, and a `supervisor` restarts one that should stay up."""
