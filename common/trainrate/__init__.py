"""Measures how fast machines train neural networks."""
