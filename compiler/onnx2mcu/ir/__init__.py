"""The typed IR that every stage reads and writes."""
