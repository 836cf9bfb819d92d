"""What `trainrate measure` loads into a user's script.

The script may have another Python, from 3.9 on, and no package but torch. So these modules use
only the standard library and torch, and import each other relatively: they run from a copy,
under another name. They count and report. The timer that judges the windows is in the command.
"""

from pathlib import Path

#: In the script this is the copy, which lies in the command's private folder.
FOLDER = Path(__file__).parent
#: The copy's name.
PACKAGE = "_trainrate_hooks"

# Other names in the private folder. All but the socket are empty files, which say what happened.
SOCKET = "socket"
PYTHON_STARTED, TORCH_IMPORTED, STOPPED = "python-started", "torch-imported", "stopped"
