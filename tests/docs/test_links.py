"""Every link leads somewhere, and the README leads to every page."""

import re

from tests.docs.pages import PAGES, ROOT, prose_of


def links_of(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(PAGES[name])):
        yield ((ROOT / name).parent / path).resolve() if path else ROOT / name, anchor


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_links_lead_somewhere():
    broken = [
        f"{name}: {target.name}#{anchor}"
        for name in PAGES
        for target, anchor in links_of(name)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_readme_links_every_page():
    linked = {target for target, _ in links_of("README.md")}
    assert not [name for name in PAGES if name != "README.md" and (ROOT / name).resolve() not in linked]
