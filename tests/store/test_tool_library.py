"""The library of made tools, on both kinds of store."""

import pytest

from chargehand import ConfigError, ToolLibrary
from tests.tools.test_toolsmith import Smith, call, inbox, make, pytestmark, use  # noqa: F401


def version(number):
    return make("share", f"def share(n):\n    return {number} // n  # \x01", f"assert share(1) == {number}")


def test_versions_are_added_withdrawn_approved_and_deleted(location):
    library = ToolLibrary(location)
    assert not library.list()
    Smith(location, [version(1), call("inbox"), version(2), version(3)], inbox).run()
    with pytest.raises(ConfigError, match="Versions 2, 3"):
        library.approve("share")
    told = Smith(location, [use("share", n=1), [use("share", n=0)] * 3]).run(id="failing").told
    [first] = library.list("lab", user="")
    assert (told[0], first.version, first.status, first.uses, first.failed_in) == ("1", 1, "withdrawn", 4, "failing")
    library.approve("share", version=2)
    assert Smith(location, [use("share", n=1)]).run().told[0].split()[1] == "2"
    assert [each.version for each in library.delete("share", version=3)] == [3]
    assert not library.clear(user="ann") and len(library.clear("lab")) == 2 and not library.list()
