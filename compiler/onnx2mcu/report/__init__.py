"""Describes a compiled model: its manifest, whether it fits the chip, and report.html."""
