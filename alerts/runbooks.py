"""Turns docs/runbooks.md into the page that each agent serves."""

import re

from markdown_it import MarkdownIt

_HEAD = """\
<!doctype html>
<!-- Written by `python -m dashboards`, from docs/runbooks.md. -->
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>gpuward's runbooks</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: auto; padding: 0 1rem; }
body { overflow-wrap: break-word; }
h2 { margin-top: 3rem; font-size: 1.2rem; }
pre, table { display: block; overflow-x: auto; }
pre { background: #8882; padding: .75rem; }
table { border-collapse: collapse; }
td, th { border: 1px solid #8886; padding: .3rem .5rem; text-align: left; vertical-align: top; }
</style>
"""


def page(markdown: str) -> str:
    """Headings get the anchors that GitHub gives them. The manual's other pages are only named."""
    body: str = MarkdownIt().enable("table").render(markdown)
    body = re.sub(
        r"<(h[23])>([\w ]+)<",
        lambda found: f'<{found[1]} id="{found[2].lower().replace(" ", "-")}">{found[2]}<',
        body,
    )
    return _HEAD + re.sub(r'<a href="([\w-]+\.md)[^"]*">(.*?)</a>', r"\2 (docs/\1)", body)
