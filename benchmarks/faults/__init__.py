"""Drives tasks through real gateway processes while things break, and checks what everyone saw."""
