"""Gathers evidence, with as few messages as will do. Nothing here judges."""
