"""What the gateway tells its operators: metrics, spans and log lines. None of them holds a message's content."""
