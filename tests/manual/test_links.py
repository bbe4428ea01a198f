"""The manual's links and anchors, as GitHub would resolve them."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.tools import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors_of(page):
    tokens = tokens_of(page)
    titles = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def links_of(page):
    """(file, anchor) of each link and picture that stays within the repository."""
    for token in tokens_of(page):
        for part in token.children or ():
            address = part.attrs.get("href") or part.attrs.get("src")
            if address and not (url := urlsplit(address)).scheme:
                yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in links_of(README)} == {README}
