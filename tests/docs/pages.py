"""Reads the blocks, links, tables and headings of a Markdown page. CONTRIBUTING.md has the convention."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
SHELLS = ("sh", "bash", "shell")

_DIRECTIVE = re.compile(r"<!--\s*([a-z ]+?)\s*(?::\s*(.*?)\s*)?-->", re.DOTALL)
_DIRECTIVES = {"file", "output", "background", "needs", "slow", "not run"}


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    directives: dict[str, str]

    def commands(self) -> list[tuple[str, str | None]]:
        """Shell commands, each with the output that the page shows for it, if it shows any."""
        if self.language in SHELLS:
            return [(self.text, None)]
        if self.language != "console":
            return []
        found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
        return [(command, output if output.strip() else None) for command, output in found]


def blocks(markdown: str) -> Iterator[Block]:
    directives: dict[str, str] = {}
    for token in _tokens(markdown):
        if token.type == "html_block":
            directives |= dict(_DIRECTIVE.findall(token.content))
        elif token.type == "fence":
            line = token.map[0] + 1
            assert directives.keys() <= _DIRECTIVES, f"line {line}: unknown directive in {directives}"
            assert directives.get("not run", "reason"), f"line {line}: say why the block is not run"
            yield Block(line, token.info.strip(), token.content, directives)
            directives = {}
        else:
            directives = {}


def links(markdown: str) -> Iterator[str]:
    for token in _tokens(markdown):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield str(target)


def inline_code(markdown: str) -> Iterator[str]:
    for token in _tokens(markdown):
        yield from (child.content for child in token.children or () if child.type == "code_inline")


def tables(markdown: str) -> Iterator[tuple[int, list[dict[str, str]]]]:
    """Each table's first line, and its rows as cells by column heading."""
    line, rows = 0, list[list[str]]()
    for before, token in pairwise(_tokens(markdown)):
        if before.type == "table_open":
            line, rows = before.map[0] + 1, []
        if token.type == "tr_open":
            rows.append([])
        elif before.type in ("th_open", "td_open"):
            rows[-1].append(token.content)
        elif token.type == "table_close":
            yield line, [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def anchors(markdown: str) -> set[str]:
    """As GitHub derives them from headings."""
    tokens = _tokens(markdown)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _tokens(markdown: str) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(markdown)
