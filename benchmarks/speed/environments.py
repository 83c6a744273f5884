"""A virtual environment for each peer and for the plot, built with uv and kept in the user's cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CLIENT = ("openai[aiohttp]==3.76.1", "aiohttp==3.14.5", "httpx2==2.18.2", "pydantic==2.14.4")
PINS = {
    "langgraph": (
        "langgraph==1.3.6",
        "langgraph-checkpoint==4.4.2",
        "langgraph-checkpoint-sqlite==3.1.2",
        "langchain-core==1.9.6",
        "langchain-openai==1.8.11",
        *CLIENT,
    ),
    "pydantic-ai": ("pydantic-ai-slim[openai]==2.82.0", *CLIENT),
    "openai-agents": ("openai-agents==0.28.0", *CLIENT),
    "plot": ("matplotlib==3.11.2",),
}
QUIET = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


class Failed(Exception):
    """A figure could not be taken, or can't be trusted."""


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "chargehand-benchmark"


def variables() -> dict[str, str]:
    """For every measured process. It gets no provider's key or address, and no proxy."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | QUIET | {"PYTHONPATH": str(ROOT), "OPENAI_API_KEY": "dummy"}


def python(name: str) -> Path:
    """Builds the environment if it is not there. chargehand runs in the one that runs the benchmark."""
    if name == "chargehand":
        return Path(sys.executable)
    folder = cache() / f"{name}-{hashlib.sha256(repr((PINS[name], sys.version)).encode()).hexdigest()[:8]}"
    if not (folder / "complete").exists():
        print(f"Building {folder}", file=sys.stderr)
        uv("venv", "--clear", "--python", sys.executable, str(folder))
        uv("pip", "install", "--compile-bytecode", "--python", str(folder), *PINS[name])
        (folder / "complete").touch()
    return folder / "bin" / "python"


def uv(*arguments: str) -> None:
    if not shutil.which("uv"):
        raise Failed("uv builds the environments, and is not on the PATH. Install it with `pip install uv`.")
    cache().mkdir(parents=True, exist_ok=True)
    done = subprocess.run(["uv", *arguments], cwd=cache(), capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"`uv {' '.join(arguments)}` failed:\n{done.stderr}")


def versions(name: str) -> dict[str, str]:
    listing = "import importlib.metadata as m\nfor each in m.distributions(): print(each.name, each.version)"
    lines = subprocess.check_output([python(name), "-c", listing], env=variables(), text=True).splitlines()
    return dict(sorted(line.lower().split() for line in lines))
