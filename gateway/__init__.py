"""Tasks: the journal, dispatch, recovery, streams, push and delegation."""
