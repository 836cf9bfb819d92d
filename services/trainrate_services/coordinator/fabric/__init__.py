"""The fabric test: its rounds, and what follows from them."""
