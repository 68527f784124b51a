"""The console's rules for text: wording, Markdown and chunks."""

import ast
import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from foundation.access.endpoints import NewKey
from foundation.api import Problem
from waybill.console import chunks, markdown
from waybill.console.formatting import visible
from waybill.console.wording import explained, for_page

ROOT = Path(__file__).parents[2]
FOR_A_TERMINAL = re.compile(r"`|(?<!\S)--[a-z]|\bwaybill (agents|keys|tasks|card|partners) ")


def messages():
    """Every text in the packages behind the console that has a backtick in it, but for docstrings."""
    for path in (path for package in ("foundation", "gateway", "registry") for path in (ROOT / package).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text()))) if "`" in path.read_text() else []
        inner = {
            id(each)
            for node in nodes
            if isinstance(node, ast.Expr | ast.JoinedStr)
            for each in ast.iter_child_nodes(node)
        }
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield "".join(each.value if isinstance(each, ast.Constant) else "name" for each in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner:
                yield node.value


def test_no_message_reaches_a_page_with_backticks_flags_or_commands():
    quoting = [text for text in messages() if " " in text and "`" in text and text.count("`") % 2 == 0]
    assert len(quoting) > 100
    assert [worded for text in quoting if FOR_A_TERMINAL.search(worded := for_page(text))] == []


def test_a_wrong_field_is_told_in_a_sentence_without_its_pattern():
    with pytest.raises(ValidationError) as wrong:
        NewKey(caller="", agents=["Pay Roll"])
    assert explained(Problem.invalid(wrong.value)) == (
        "The caller must be filled in. The list of agents holds a character that is not allowed there."
    )


def test_one_long_address_cannot_make_a_huge_page():
    assert len(markdown.render(f"[a]: http://127.0.0.1/{'x' * 20_000}\n\n" + "[a] " * 5000)) < 300_000


def test_a_link_that_spells_out_another_address_shows_its_own():
    assert "leads" not in markdown.render("<http://localhost/a>")
    assert "(127.0.0.1/a)" in markdown.render("[http://localhost/a](http://127.0.0.1/a)")


@pytest.mark.parametrize(
    ("texts", "joined"),
    [
        (["Searching…", "Reading 3 pages…"], "Searching…\nReading 3 pages…"),
        (["Hel", "lo", " there"], "Hello there"),
        (["Hel", "lo", "Hello"], "Hello"),
        (list("今日はいい天気ですね"), "今日はいい天気ですね"),
    ],
)
def test_tokens_run_on_and_remarks_do_not(texts, joined):
    assert chunks.joined_messages(texts) == joined


@pytest.mark.parametrize(("quote", "end"), [("", "\n"), ("> ", "\n"), ("", "\r"), ("", "\r\n")])
def test_a_short_text_cannot_make_a_huge_table(quote, end):
    def table(row):
        return "".join(quote + line + end for line in ["|a" * 50, "|-" * 50, *[row] * 50])

    assert markdown.render(table("x")) == ""
    assert markdown.render(table("|x" * 50)).count("<td>") == 2500


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\U000e0101\ufe00\u3164\U000e0041", "a[U+E0101][U+FE00][U+3164][U+E0041]"),
        ("a\u200c\u200d\u200cb", "a[U+200C][U+200D][U+200C]b"),
        ("é\n\u2764\ufe0f\u200d\U0001f525", "é\n\u2764\ufe0f\u200d\U0001f525"),
    ],
)
def test_what_could_hide_a_message_is_spelt_out_and_an_emoji_is_not(text, shown):
    assert visible(text) == shown
