"""The manual is true: its code runs, its links lead somewhere, and the commands and errors that it names exist."""

import ast
import re
import shlex

import pytest

from oarlock_launch import cli

from .manual import pages
from .manual.pages import PAGES, ROOT, blocks_of, fragments_of, is_about_ranks, name_of, prose_of, scripts_of
from .manual.run import run_fragments, run_script

on_each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def page_of(folder, text):
    (folder / "page.md").write_text(text)
    return folder / "page.md"


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_code_runs(ranks, tmp_path):
    chosen = [page for page in PAGES if fragments_of(page) and is_about_ranks(page) == (ranks > 1)]
    assert len(chosen) > 3
    run_fragments(chosen, ranks, tmp_path)


@pytest.mark.parametrize("block", [block for page in PAGES for block in scripts_of(page)], ids=str)
def test_a_whole_script_runs(block, tmp_path):
    run_script(block, tmp_path)


def test_a_fault_is_reported_at_its_line_of_the_page(tmp_path):
    page = page_of(
        tmp_path, "<!-- given: a = 1 -->\n```python\nb = a\n```\n- Then:\n  ```python\n  1 / (b - 1)\n  ```\n"
    )
    with pytest.raises(AssertionError, match=r'page.md", line 7(.|\n)*ZeroDivisionError'):
        run_fragments([page], 1, tmp_path)


@on_each_page
def test_no_code_is_passed_over_without_a_reason(page):
    assert "```" not in prose_of(page)
    for block in blocks_of(page):
        assert block.language in ("python", "sh", "text"), block
        assert {name for name, _ in block.directions} <= pages.DIRECTIONS, block
        assert all(block.said("not run")), block
        if block.language == "python":
            block.compiled()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    for target in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


@on_each_page
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert set((ROOT / "docs").glob("*.md")) - {target for target, _ in links_of(ROOT / "README.md")} == set()


def commands_of(page):
    lines = [line for block in blocks_of(page, "sh") for line in block.code.replace("\\\n", "").splitlines()]
    return [part.strip() for line in lines + re.findall(r"`([^`\n]+)`", prose_of(page)) for part in line.split("&&")]


@on_each_page
def test_launch_takes_the_options_that_are_shown(page):
    parser = cli._parser()
    known = {flag for action in parser._actions for flag in action.option_strings}
    for command in commands_of(page):
        if match := re.match(r"(?:\w+=\S* )*launch (.*)", command):
            words = ["2" if re.fullmatch("[A-Z]+", word) else word for word in shlex.split(match[1], comments=True)]
            if len(words) == 1 and words[0].startswith("-"):  # Prose names an option without its value.
                assert words[0] in known, command
            else:
                parser.parse_args(cli._split(parser, words)[0])


@on_each_page
def test_the_make_targets_and_files_that_are_named_exist(page):
    targets = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for command in commands_of(page):
        assert set(re.findall(r"^make ([\w-]+)", command)) <= set(targets)
        paths = re.findall(r"(?<![\w/.])(?:benchmarks|examples|tests|runtime|docs)/[\w/.-]*", command)
        assert [path for path in paths if not (ROOT / path).exists()] == []


def texts_in_the_source():
    """Every string, with `…` for the parts of an f-string that vary."""
    for path in (path for root in ("runtime", "comm", "launch") for path in (ROOT / root).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
                yield node.value


def test_the_messages_that_troubleshooting_quotes_exist():
    tables = prose_of(ROOT / "docs" / "troubleshooting.md").partition("\n## ")[2]
    cells = re.findall(r"^\| (?!message|---)(.*?) \|", tables, re.MULTILINE)
    assert len(cells) > 40 and all(re.fullmatch("`[^`]+`(, `[^`]+`)*", cell) for cell in cells)
    source = "\n".join(texts_in_the_source())
    quotes = [quote for cell in cells for quote in re.findall("`([^`]+)`", cell)]
    assert [quote for quote in quotes if not re.search(re.escape(quote).replace("…", ".*"), source)] == []
