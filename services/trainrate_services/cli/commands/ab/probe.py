"""Prints what a Python has installed. Each side runs this, so it needs nothing and suits 3.8."""

import json
import os
import re
import sys
from importlib.metadata import distributions
from importlib.util import find_spec

if __name__ == "__main__":
    sys.path = [folder for folder in sys.path if folder]  # without the working directory
    found = [(each.metadata["Name"], each.version) for each in distributions()]
    facts = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "abi": sys.implementation.cache_tag,
        "python_path": os.environ.get("PYTHONPATH", ""),
        "has_torch": bool(find_spec("torch")),
        "has_trainrate": bool(find_spec("trainrate_services")),
        # The first on the path is the one that is imported.
        "packages": {re.sub(r"[-_.]+", "-", n).lower(): v for n, v in reversed(found) if n},
    }
    print("\n" + json.dumps(facts))
