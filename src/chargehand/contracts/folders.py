"""Where this user keeps what can be rebuilt."""

import os


def cache_folder() -> str:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    cache = os.environ.get("CHARGEHAND_CACHE") or os.path.join(user_cache, "chargehand")
    return os.path.abspath(os.path.expanduser(cache))
