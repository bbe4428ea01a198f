"""Debian's headless Chromium, from .tools/browser, under Playwright, and what people do in it."""

import contextlib
import os
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import ROOT, missing

FOLDER = ROOT / ".tools/browser"
PROGRAM = FOLDER / "usr/lib/chromium/chromium-headless-shell"
# Beside Playwright's own flags, which turn off background networking: no name resolves.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
# But this one is loopback, under a name that gets no clipboard API over plain http.
PLAIN_HOST = "node.test"
FLAGS += [f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PHONE, LAPTOP = {"width": 360, "height": 700}, {"width": 1100, "height": 800}
FONTS = """<fontconfig><dir>{}</dir><cachedir>{}</cachedir>
<alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
<alias><family>sans-serif</family><prefer><family>DejaVu Sans</family></prefer></alias>
</fontconfig>"""


@contextlib.contextmanager
def chromium():
    if not PROGRAM.exists():
        missing("Chromium")
    folders = {str(library.parent) for library in FOLDER.rglob("*-linux-gnu/**/*.so*")}
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        fonts = Path(work, "fonts.conf")
        fonts.write_text(FONTS.format(FOLDER / "usr/share/fonts", work))
        own = {"LD_LIBRARY_PATH": ":".join(sorted(folders)), "FONTCONFIG_FILE": str(fonts)}
        browser = playwright.chromium.launch(
            executable_path=PROGRAM, args=FLAGS, env={**os.environ, **own, "HOME": work}
        )
        with contextlib.closing(browser):
            yield browser


def check_it_fits(page, name):
    """Nothing scrolls sideways. It ends as a phone. Pictures go to the folder $SCREENSHOTS."""
    for size, scheme in ((LAPTOP, "light"), ({**PHONE, "width": 700}, "light"), (PHONE, "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{size['width']}.png"))
            page.screenshot(path=Path(folder, f"{name}-{size['width']}-all.png"), full_page=True)
        too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        assert page.locator("html, section, th, td").evaluate_all(too_wide) == 0, size


def pasted(page):
    """What is on the clipboard, by pasting it as a person would."""
    other = page.context.new_page()
    other.set_content("<textarea autofocus></textarea>")
    other.get_by_role("textbox").press("Control+V")
    text = other.get_by_role("textbox").input_value()
    other.close()
    return text


def copy(part, start):
    """Copies the first command that starts so, with one click."""
    part.get_by_role("button", name=f"Copy {start}").first.click()
    expect(part.get_by_role("button", name=f"Copied {start}").first).to_be_visible()
    return pasted(part.page)
