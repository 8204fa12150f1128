import pkgutil
import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^:)#]*)#?([^:)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in PAGES[0].read_text("utf-8")] == []


def test_the_public_names_exist():
    names = re.findall(r"^\| `(fairseq_divslt\.[\w.]+)` \|", (ROOT / "docs/compatibility.md").read_text("utf-8"), re.M)
    assert len(names) >= 6
    assert all(callable(pkgutil.resolve_name(name)) for name in names)
