import re
from pathlib import Path

import pytest
from typer.main import get_command

from tests.support.programs import ROOT
from waybill.cli import app

PAGES = [Path("README.md"), *sorted(page.relative_to(ROOT) for page in ROOT.glob("docs/*.md"))]


def test_every_command_is_in_the_manual():
    commands = get_command(app).commands
    expected = {*commands, *(f"{group} {name}" for group in ("tasks", "db") for name in commands[group].commands)}
    listed = re.findall(r"^\| `([a-z]+(?: [a-z-]+)?)[ A-Z.]*` \|", (ROOT / "docs/cli.md").read_text(), re.MULTILINE)
    assert {*listed, "db"} == expected


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", (ROOT / page).read_text())
    assert [target for target in targets if not (ROOT / page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page.as_posix()})" not in (ROOT / "README.md").read_text()] == []
