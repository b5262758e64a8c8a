"""A float model and samples in, an integer model out."""
