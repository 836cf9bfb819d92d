"""Turns stored results into verdicts. It needs no torch, no service and no configuration."""
