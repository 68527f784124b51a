"""Builds the parts in order, each from the ones before it, and closes them in reverse."""
