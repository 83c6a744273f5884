"""Which tests of behaviour always run on both engines, and which are about the local one alone."""

ON_BOTH = set()
LOCAL_ONLY = {}
