"""Kernel families. Each has a `select`, and its templates in the folder of its name."""
