"""Makes a Python that starts in a task's copy import the copy's code, wherever the project is installed from.

Any Python 3 may run this, so it uses only the standard library. See `process.python_path`.
"""

import os
import sys


def _redirect(mirror: str) -> None:
    with open(mirror + ".imports", "rb") as file:
        root, *folders = os.fsdecode(file.read()).split("\0")

    def moved(path: str) -> str:
        real = os.path.realpath(path)
        # The copy only links to an environment that is in the project.
        is_copied = (real + "/").startswith(root + "/") and os.path.realpath(mirror + real) != real
        return mirror + real if is_copied else path

    sys.path[:] = [*folders, *map(moved, sys.path)]
    for name, module in sys.modules.items():
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):  # As setuptools installs a project.
            module.MAPPING.update({package: moved(path) for package, path in module.MAPPING.items()})


def _start() -> None:
    sys.path.remove(os.path.dirname(__file__))
    this = sys.modules.pop(__name__)
    scratch, marker, _ = os.getcwd().rpartition("/chargehand-mirror")
    if marker:  # For the programs that this one starts in other folders.
        os.environ["CHARGEHAND_MIRROR"] = scratch + marker
    if "CHARGEHAND_MIRROR" in os.environ:
        _redirect(os.environ["CHARGEHAND_MIRROR"])
    try:
        __import__(__name__)  # The one that this file hides.
    except ImportError:
        sys.modules[__name__] = this


_start()
