"""`--profile`: `recorder` writes a trace where training runs, and `summary` reads it anywhere."""

from pathlib import Path

#: For loading by its path, into a Python that has torch and no trainrate.
RECORDER = Path(__file__).with_name("recorder.py")
TRACE_FILE = "trace.json.gz"
