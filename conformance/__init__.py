"""Judges any A2A endpoint from its raw bytes."""
