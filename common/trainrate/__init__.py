"""Measures how fast machines train neural networks.

The public API is the `__all__` of `trainrate.spec`, `trainrate.training` and `trainrate.meter`.
Every other module, including those below these, is private.
"""
