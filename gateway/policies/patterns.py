"""Compiles regular expressions with RE2, which runs them in linear time."""

from typing import Any, TypeAlias

import re2

Pattern: TypeAlias = Any
"""A compiled expression of google-re2, which has no type hints."""


def compile_pattern(pattern: str) -> Pattern:
    """Raises `ValueError`."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None
