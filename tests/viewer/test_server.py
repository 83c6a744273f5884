"""Whom the viewer admits, and what it tells a browser to allow."""

import json

import pytest

from chargehand import Runs
from chargehand.viewer.api import ENDPOINTS
from tests.viewer.kit import support

APPROVAL = json.dumps({"run": "t", "kind": "approve", "request": "r1"})


def test_nothing_is_shown_or_done_without_the_token_or_from_another_site(viewer):
    support([]).run("Help", id="t")
    refusals = [
        (401, {"Authorization": None}),
        (401, {"Authorization": f"Bearer {viewer.token[:-1]}"}),
        (401, {"Authorization": "Bearer \xe9"}),
        (403, {"Host": f"rebound.invalid:{viewer.port}"}),
        (403, {"Host": "127.0.0.1.rebound.invalid"}),
        (403, {"Origin": "http://other.invalid"}),
        (403, {"Origin": f"http://127.0.0.1:{viewer.port + 1}"}),
        (403, {"Origin": "null"}),
    ]
    for status, headers in refusals:
        for name in ENDPOINTS:
            assert viewer.send(f"/api/{name}?run=t&since=&task=fix", **headers)[0] == status, (name, headers)
        assert viewer.send("/api/act", APPROVAL, **headers)[0] == status, headers
    assert [each.id for each in Runs().show("t").waiting] == ["r1"]
    assert viewer.send("/api/act", APPROVAL, Origin=viewer.origin)[0] == 200


def test_the_pages_need_no_token_and_allow_nothing_from_outside(viewer):
    status, headers, page = viewer.send("/", Authorization=None, Host="localhost:9000")
    assert status == 200 and viewer.token not in page
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert viewer.send("/", Host="rebound.invalid")[0] == 403


@pytest.mark.parametrize("path", ["/../server.py", "/%2e%2e/server.py", "/lib/../../server.py", "/lib", "/api/nothing"])
def test_only_its_own_files_are_served(viewer, path):
    assert viewer.send(path)[0] == 404
