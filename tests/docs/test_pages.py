"""The manual is true: its examples run, its flags and targets exist, and its links lead somewhere."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
import typer

from slicewright.cli import COMMANDS, build_app
from tests.docs.pages import PAGES, ROOT, anchors, blocks, inline_code, links
from tests.docs.reader import follow

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
SLOW_PAGES = [page for page in PAGES if any("slow" in each.directives for each in blocks(page.read_text()))]


@cache
def flags_of(name):
    command = typer.main.get_command(build_app([name])).commands[name]
    flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
    return {flag for flag in flags if flag.startswith("-")}


def command_lines(page):
    scripts = [command for block in blocks(page.read_text()) for command, _ in block.commands()]
    for script in (*scripts, *inline_code(page.read_text())):
        yield from re.split(r"[\n|;&]", re.sub(r"\\\n|(?:^| )#.*", " ", script))


@every_page
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    follow(page.read_text(), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", SLOW_PAGES, ids=lambda page: page.stem)
def test_slow_examples_too(page, tmp_path):
    follow(page.read_text(), tmp_path, slow=True)


@every_page
def test_commands_and_flags_exist(page):
    for line in command_lines(page):
        if used := re.match(r"\s*(?:\.venv/bin/)?slicewright ([a-z]+)(.*)", line):
            assert used[1] in COMMANDS, line
            assert set(re.findall(r"[ \[](--?[a-z][-a-z]*)", used[2])) <= {*flags_of(used[1]), "--help"}, line


@every_page
def test_make_targets_exist(page):
    makefile = (ROOT / "Makefile").read_text()
    benchmarks = re.search(r"^BENCHMARKS := (.*)", makefile, re.MULTILINE)[1].split()
    targets = {*re.findall(r"^([a-z0-9-]+):", makefile, re.MULTILINE), *(f"bench-{b}" for b in benchmarks)}
    for line in command_lines(page):
        if used := re.match(r"\s*make((?: +[a-z][a-z0-9-]*)+)", line):
            assert set(used[1].split()) <= targets, line


@every_page
def test_relative_links_resolve(page):
    for link in map(urlsplit, links(page.read_text())):
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target.read_text()), link.geturl()


@every_page
def test_the_source_files_that_it_names_exist(page):
    roots = (ROOT, ROOT / "engine" / "slicewright")
    folders = {each.name for root in roots for each in root.iterdir() if each.is_dir()} - {"build"}
    for code in inline_code(page.read_text()):
        if re.fullmatch(r"\w+/[\w./]*", code) and (
            code.endswith((".py", ".pyx")) or code.split("/")[0] in folders
        ):
            assert any((root / code).exists() for root in roots), code


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_documented(name):
    assert f"`{name}`" in (ROOT / "docs/cli.md").read_text()
    manual = "".join(page.read_text() for page in PAGES)
    assert {flag for flag in flags_of(name) if not re.search(rf"{flag}(?![-\w])", manual)} == set()
