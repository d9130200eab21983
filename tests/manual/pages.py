"""The manual's pages, cut into prose and blocks of code. CONTRIBUTING.md says how a block asks to be run."""

import os
import re
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
DIRECTIONS = {"given", "needs", "not run", "script"}

_BLOCK = re.compile(r"((?:^ *<!--.*-->\n\n?)*)^( *)```(\w*)\n((?:.*\n)*?)\2```$", re.MULTILINE)
_DIRECTION = re.compile(r"<!-- *([^:]*?) *(?:: *(.*?))? *-->")
_ABOUT_RANKS = re.compile(r"\bdist\.|DataParallel|Distributed|\bModel\(")


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    directions: list

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"

    def said(self, direction):
        return [words for name, words in self.directions if name == direction]

    def compiled(self):
        """With the page's own line numbers, so that a traceback points into it."""
        return compile("\n" * (self.line - 1) + self.code, str(self.page), "exec", dont_inherit=True)


def name_of(page):
    return os.path.relpath(page, ROOT)


@cache
def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks_of(page, language=None):
    text = text_of(page)
    return [
        Block(page, text.count("\n", 0, at.start(4)) + 1, at[3], textwrap.dedent(at[4]), _DIRECTION.findall(at[1]))
        for at in _BLOCK.finditer(text)
        if language in (None, at[3])
    ]


def fragments_of(page):
    """The Python blocks that run one after another, on the prelude."""
    return [block for block in blocks_of(page, "python") if not block.said("script") and not block.said("not run")]


def scripts_of(page):
    return [block for block in blocks_of(page, "python") if block.said("script")]


def is_about_ranks(page):
    return any(_ABOUT_RANKS.search(code) for block in fragments_of(page) for code in [block.code, *block.said("given")])
