"""Expands a request into jobs, gives each node one at a time, and stores the results."""
