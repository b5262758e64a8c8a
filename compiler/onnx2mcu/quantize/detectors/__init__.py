"""Models that end in a suppression, whose rows no judge of single elements can compare."""
