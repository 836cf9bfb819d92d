"""Readers for public dataset formats, and synthetic data of the same shapes.

A reader raises `BadData`, with the path and the line, for anything that it cannot use. Only
`crops`, `images`, `photos` and `synthetic` import torch, so `trainrate data check` needs none.
"""
