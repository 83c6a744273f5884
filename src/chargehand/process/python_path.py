"""Sets PYTHONPATH for the programs of a function that works in a copy of the user's project.

Only a Python that is started in the copy imports from it. A model wrote that code, so no other program may come to it.
"""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from chargehand.contracts.changes import MIRROR

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_lock = threading.Lock()


def in_copy(task: Any) -> bool:
    """Whether this is a `Task` whose folder is a copy, or a batch that has one."""
    tasks = task if isinstance(task, list) else [task]
    # This package comes before the one that defines `Task`, and so can't import it.
    return any(type(each).__module__ == "chargehand.tools.task" and MIRROR in str(each.folder) for each in tasks)


def python_path(variables: Mapping[str, str]) -> str:
    return ":".join(filter(None, (_STARTUP, variables.get("PYTHONPATH"))))


@contextmanager
def imports_from_copies() -> Iterator[None]:
    """Sets the variable for this process. Calls may overlap, since each adds an entry and removes one."""
    with _lock:
        os.environ["PYTHONPATH"] = python_path(os.environ)
    try:
        yield
    finally:
        with _lock:
            if rest := f"{os.getenv('PYTHONPATH', '')}:".replace(f"{_STARTUP}:", "", 1).removesuffix(":"):
                os.environ["PYTHONPATH"] = rest
            else:
                os.environ.pop("PYTHONPATH", None)
