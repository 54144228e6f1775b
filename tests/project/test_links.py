"""Every relative link in the Markdown leads to a file, and to a heading if it names one."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Installs and outputs hold other projects' Markdown.
FOLDERS = [ROOT / name for name in ("docs", "tests", "benchmarks", "deploy")]
FOLDERS += [marker.parent for marker in ROOT.glob("*/py.typed")]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_relative_link_resolves():
    pages = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in folder.rglob("*.md"))]
    assert {ROOT / "README.md", ROOT / "docs/results.md", ROOT / "calib/README.md"} <= set(pages)
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    (tmp_path / "other.md").write_text("## YOWO's `bank`\n\n```sh\n# a comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n\n[a](#top) [b](other.md#yowos-bank) [c](https://example.org) `[d](code)`\n"
        "[e](gone.md) [f](other.md#a-comment) [`g`](#bottom)\n"
    )
    assert list(broken_links(page)) == ["gone.md", "other.md#a-comment", "#bottom"]
