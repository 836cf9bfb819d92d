"""Python imports this as it starts, since the command puts a copy first on PYTHONPATH."""

import sys

if sys.version_info >= (3, 9):  # noqa: UP036
    __import__("_trainrate_hooks.startup").startup.start()
