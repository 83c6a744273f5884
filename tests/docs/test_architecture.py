"""The architecture page cites only files and names that exist, and its package map is the one that is enforced."""

import pkgutil
import re
import tomllib

import pytest

from tests.docs.pages import PAGES, ROOT, blocks_of, prose_of

SOURCE = ROOT / "src/chargehand"
PAGE = PAGES["docs/internals/architecture.md"]
CITING = ["docs/internals/architecture.md", "CONTRIBUTING.md"]


def spans_of(page):
    return set(re.findall(r"`([^`]+)`", prose_of(page)))


def exists(citation):
    """Whether a `path` or `path:name` is in the source or in the repository."""
    path, _, name = citation.partition(":")
    if not name:
        return (SOURCE / path).exists() or (ROOT / path).exists()
    module = "chargehand." + path.removesuffix(".py").replace("/", ".")
    try:
        pkgutil.resolve_name(f"{module}:{name}")
    except (AttributeError, ImportError):
        return False
    # A name that the file only imports would send the reader to the wrong place.
    definition = rf"^(async def |def |class )?{name.partition('.')[0]}\b"
    return bool(re.search(definition, (SOURCE / path).read_text("utf-8"), re.MULTILINE))


@pytest.mark.parametrize("name", CITING)
def test_cited_paths_and_definitions_exist(name):
    citations = [span for span in spans_of(PAGES[name]) if re.fullmatch(r"\.?\w+/[\w./]*(:[\w.]+)?", span)]
    assert citations
    assert not [each for each in citations if not exists(each)]


@pytest.mark.parametrize("citation", ["core/gone.py", "core/machine.py:Gone", "engines/local.py:Core"])
def test_a_wrong_citation_is_noticed(citation):
    assert not exists(citation)


def test_bare_names_are_in_the_source():
    source = "".join(path.read_text("utf-8") for path in SOURCE.glob("**/*.py"))
    known = set(re.findall(r"\w+", source + "".join(block.text for block in blocks_of(PAGE))))
    assert not {span for span in spans_of(PAGE) if span.isidentifier()} - known


def test_the_package_map_has_the_enforced_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [layers] = [each["layers"] for each in contracts if each.get("containers") == ["chargehand"]]
    rows = re.findall(r"^\| ((?:`\w+/`,? )+)\|", PAGE, re.MULTILINE)
    assert [set(re.findall(r"\w+", row)) for row in rows] == [set(re.findall(r"\w+", each)) for each in layers[::-1]]
