"""A test that is renamed must not drop out of the selection unnoticed."""

from pathlib import Path

from tests.engines.selection import LOCAL_ONLY, ON_BOTH


def test_every_name_is_a_test():
    for name in (*ON_BOTH, *LOCAL_ONLY):
        path, _, function = name.partition("::")
        assert f"def {function}(" in (Path(__file__).parents[1] / path).read_text(), name
