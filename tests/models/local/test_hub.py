"""Downloads, against a hub on loopback."""

import asyncio
import hashlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from chargehand.contracts.errors import ConfigError
from chargehand.models.local import LocalModel


class Hub:
    """Serves `files` as the repository acme/model."""

    def __init__(self):
        self.files = {}
        self.downloads = []
        self.requests = 0
        self.stall = False
        self.hung_up = asyncio.Event()

    async def serve(self, request):
        self.requests += 1
        if request.path == "/api/models/acme/model":
            siblings = [{"rfilename": name, "size": len(data)} for name, data in self.files.items()]
            return web.json_response({"id": "acme/model", "siblings": siblings})
        name = request.path.removeprefix("/acme/model/resolve/main/")
        if name not in self.files:
            return web.Response(status=404, headers={"X-Error-Code": "RepoNotFound"})
        if request.method == "GET":
            self.downloads.append(name)
            if self.stall:
                try:
                    await asyncio.Future()
                finally:
                    self.hung_up.set()
        headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(name.encode()).hexdigest()}
        return web.Response(body=self.files[name], headers=headers)


@pytest.fixture
async def hub(monkeypatch, tmp_path):
    hub = Hub()
    app = web.Application()
    app.router.add_get("/{path:.*}", hub.serve)
    async with TestServer(app) as server:
        monkeypatch.setenv("HF_ENDPOINT", str(server.make_url("")))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield hub


async def test_one_gguf_is_downloaded_once_and_then_needs_no_hub(hub, tiny_model, capfd):
    hub.files = {"m-Q8_0.gguf": tiny_model.read_bytes(), "m-Q2_K.gguf": b"other"}
    first, second = (LocalModel("acme/model:q8", context_tokens=256) for _ in range(2))
    await asyncio.gather(first.open(), second.open())
    await asyncio.gather(first.close(), second.close())
    assert hub.downloads == ["m-Q8_0.gguf"]
    out, err = capfd.readouterr()
    assert out == ""
    assert "Downloading model 100% of " in err

    hub.requests = 0
    await first.open()
    await first.close()
    assert hub.requests == 0


async def test_cancelling_a_download_leaves_nothing(hub, tmp_path):
    hub.files, hub.stall = {"m.gguf": b"GGUF"}, True
    opening = asyncio.create_task(LocalModel("acme/model").open())
    while not hub.downloads and not opening.done():
        await asyncio.sleep(0.02)
    opening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await opening
    await hub.hung_up.wait()
    assert not [file for file in tmp_path.rglob("*") if file.suffix in (".gguf", ".partial", ".incomplete")]


async def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files = {"config.json": json.dumps({"model_type": "bert"}).encode(), "model.safetensors": b"weights"}
    with pytest.raises(ConfigError, match='architecture "bert"'):
        await LocalModel("acme/model").open()
    assert hub.downloads == ["config.json"]


async def test_an_unknown_repository(hub):
    with pytest.raises(ConfigError, match='repository "acme/absent"'):
        await LocalModel("acme/absent").open()


async def test_no_network(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ConfigError, match="can't be reached"):
        await LocalModel("acme/model").open()
