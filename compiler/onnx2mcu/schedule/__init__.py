"""Decides how a graph runs: its kernels, their order and their memory."""
