"""What `authentication.py` rests on: stored callers, their keys and tokens, and the end of each."""
