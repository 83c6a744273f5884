"""Makes what has been written outlive a power cut."""

import errno
import fcntl
import os
import sys

_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


def sync(descriptor: int) -> None:
    """Use it in place of `os.fsync`, which on macOS leaves the data in the drive's own cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Network volumes don't have it.
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)
