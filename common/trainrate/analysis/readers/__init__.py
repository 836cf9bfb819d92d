"""A reader for each format of results. `trainrate.analysis.sources` chooses between them."""
