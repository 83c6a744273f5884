"""The local disk: where the cache is, and how to make a write outlive a power cut."""

import errno
import fcntl
import os
import sys

_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


def cache_folder() -> str:
    """The folder in which this user keeps what can be rebuilt."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    cache = os.environ.get("CHARGEHAND_CACHE") or os.path.join(user_cache, "chargehand")
    return os.path.abspath(os.path.expanduser(cache))


def sync(descriptor: int) -> None:
    """Flushes a file to the drive. On macOS, `os.fsync` alone leaves the data in the drive's own cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Network volumes don't have F_FULLFSYNC.
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)
