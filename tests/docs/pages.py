"""Finds the manual's pages, and splits each into its prose and its fenced blocks."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
}
_FENCED = re.compile(r"^(?P<fence>```+|~~~+)(?P<info>.*)\n(?P<text>(?:.*\n)*?)(?P=fence)$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    title: str = ""
    """The file that it is saved as, for the page's later blocks."""
    exit: str = "0"
    """The exit code of its last command."""
    printed: bool = False
    """A sample of output that the block before it must really print."""


def prose_of(page):
    return _FENCED.sub("", page)


def blocks_of(page):
    assert not re.search(r"```|~~~", prose_of(page)), "a fence is indented, or never closed"
    for found in _FENCED.finditer(page):
        language, *words = shlex.split(found["info"]) or [""]
        settings = {key: value or True for key, _, value in (word.partition("=") for word in words)}
        yield Block(page.count("\n", 0, found.start()) + 1, language, found["text"], **settings)


def code_words(*names):
    """The words that these pages set as code."""
    pages = [PAGES[name] for name in names]
    code = [block.text for page in pages for block in blocks_of(page)]
    code += [span for page in pages for _, span in re.findall(r"(?s)(`+)(.+?)\1", prose_of(page))]
    return set(re.findall(r"--[\w-]+|\w+", " ".join(code)))
