"""Turns steps into a rate. `limits` and `windows` are light enough for a worker to import."""
