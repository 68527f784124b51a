"""The manual, held against the code. The settings' page is checked beside the settings."""

import re
from pathlib import Path

import pytest

from gateway.reasons import Reason
from gateway.telemetry.zeros import ENDINGS
from tests.support.programs import ROOT
from tests.waybill import reference

PAGES = [Path("README.md"), *sorted(page.relative_to(ROOT) for page in ROOT.glob("docs/**/*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]
SOURCES = {".py", ".sh", ".toml", ".yaml", ".service", ".html"}
COMMANDS = reference.commands()


@pytest.fixture(scope="module")
def served():
    return reference.served()


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_what_the_code_gives(served):
    for name, text in reference.pages(served[0]).items():
        assert text_of(name) == text, "Run: python -m tests.waybill.reference"


def test_the_routes_that_are_not_endpoints_are_listed(served):
    listed = set(re.findall(r"^\| `(/\S*)` \|", text_of("docs/reference/routes.md"), re.MULTILINE))
    assert listed == {path.rstrip("/") or "/" for path in served[1] if not path.startswith("/console/")}


def test_every_reason_has_its_states_and_a_cure():
    rows = re.findall(r"^\| `(\w+)` \| (`.+?`) \| \S.+? \| \S.+ \|$", text_of("docs/troubleshooting.md"), re.MULTILINE)
    assert sorted(reason for reason, _ in rows) == sorted(Reason)
    documented = {(state, reason) for reason, states in rows for state in re.findall(r"\w+", states)}
    assert documented == {(state, reason) for state, reason in ENDINGS if reason}


def test_the_tutorial_and_the_guides_are_under_12000_words():
    assert sum(len(text_of(page).split()) for page in ["docs/tutorial.md", *GUIDES]) < 12_000


@pytest.mark.parametrize("page", GUIDES, ids=str)
def test_a_guide_begins_with_the_commands(page):
    assert len(text_of(page).partition("```")[0].split()) < 60


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_commands_and_options_that_a_page_shows_exist(page):
    groups = {name.split()[0] for name in COMMANDS}
    for line in re.findall(r"(?:^|`|\$ |=\S+ |bin/)waybill ([a-z][^`#|;&\n]*)", text_of(page), re.MULTILINE):
        words = [word for word in line.split() if word != "…"]
        command = COMMANDS.get(words[0]) or COMMANDS.get(" ".join(words[:2]))
        assert command or (words[0] in groups and len(words) == 1), line
        known = {flag for each in command.params for flag in each.opts + each.secondary_opts} if command else set()
        assert set(re.findall(r" (--[a-z-]+)", line)) <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        if not (ROOT / target).exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}".rstrip("#"))
    assert broken == []


def test_the_index_lists_every_page():
    index, others = text_of("docs/README.md"), [page for page in PAGES if page.name != "README.md"]
    assert [page for page in others if f"]({page.relative_to('docs').as_posix()})" not in index] == []


def test_the_pages_that_the_code_names_exist():
    folders = [each for each in ROOT.iterdir() if each.is_dir() and not each.name.startswith(".")]
    sources = [file for folder in folders for file in folder.rglob("*") if file.suffix in SOURCES]
    named = {page for file in sources for page in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes())}
    assert named
    assert [page for page in named if not (ROOT / page.decode()).exists()] == []
