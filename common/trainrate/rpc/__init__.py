"""What the worker, the coordinator and their clients share."""
