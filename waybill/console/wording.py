"""Rewords the API's messages, which are written for programs and terminals, for somebody who reads a page."""

import re

from pydantic.alias_generators import to_snake

from foundation.api import Problem

_LABELS = {
    "url": "address",
    "backends": "addresses of the backends",
    "auth": "credential",
    "endpoint": "fixed endpoint",
    "auth_origins": "further origins for its credential",
    "hold_cards": "holding of card changes",
    "max_tasks": "limit on tasks",
    "agents": "list of agents",
    "usd": "dollars",
    "text": "answer",
    "if_seq": "form",
    "q": "search",
    "cursor": "page",
    "expires_at": "expiry",
    "since": "first date",
    "until": "last date",
    "monthly_usd": "dollars a month",
    "monthly_tasks": "tasks a month",
    "open_tasks": "unfinished tasks",
    "requests_per_second": "requests a second",
}
_PHRASES = {
    r"`waybill agents list` shows them": "The Agents page lists them",
    r"`waybill agents show \S+` says": "Its page says",
    r"(An admin can run|an admin runs) `waybill agents test \S+`": r"\1 the suite from its page",
    r"run `waybill agents remove \S+`": "remove it",
    r"An admin makes keys with `waybill keys create`": "An admin makes keys",
    r"Send a key or token as `Authorization: Bearer …`": "Sign in with a key",
    r"Try it with `readOnly`": "Try it without messages",
    r"Give one as `auth`": "Give one on its page, or when you register it",
    r"give those as `auth`": "give those as its credential",
    r"Wait as long as Retry-After says": "Wait a moment, and try again",
    r"The body is larger": "The form, with its files, is larger",
    r"has changed since event \d+": "has changed since this page was loaded",
    r"^cursor: .*": "This link to a further page no longer works. Go back to the first page.",
    r"String should match pattern '.*'": "holds a character that is not allowed there",
    r"^(Field required|String should have at least 1 character)$": "must be filled in",
    r"^(Input|String|Value|List) should": "should",
    r", unable to parse string as an? \w+": "",
    r"a valid integer": "a whole number",
    r"a valid datetime or date.*": "a date, such as 2030-01-31",
    r"give `auth` again with that origin in `authOrigins`": "make that its address, and type the credential again",
    r"(?<![^.])[^.]*`waybill [^`]*`[^.]*\.": "",  # Any other sentence that gives a command.
    r"With --no-auth": "With sign-in turned off",
    r"(?<!\S)--([a-z][a-z-]+)": r"the \1 option",
}
_QUOTED = re.compile(r"`([^`\n]*)`")
_LONGEST = 4000


def for_page(message: str) -> str:
    if len(message) > _LONGEST:  # It quotes somebody at length.
        return message
    for pattern, words in _PHRASES.items():
        message = re.sub(pattern, words, message)
    return _QUOTED.sub(_unquoted, with_settings_named(message))


def with_settings_named(message: str) -> str:
    """All the rewording for a message that may quote a person or an agent, whose words must stay as they are."""
    return re.sub(r"\(`([\w.]+)`\)", r"(the setting \1)", message)


def explained(problem: Problem) -> str:
    """A sentence for each wrong field, which is named as its form names it."""
    if not (errors := problem.members.get("errors")):
        return for_page(problem.detail)
    return " ".join(dict.fromkeys(_about_field(error["path"], error["message"]) for error in errors))


def _about_field(path: str, message: str) -> str:
    if not path and (named := re.fullmatch(r"(\w+): (.*)", message)):
        path, message = named.groups()
    name = "url" if path.endswith(".url") else to_snake(path.partition(".")[0])
    label, said = _LABELS.get(name, name.replace("_", " ")), for_page(message).rstrip(".")
    is_predicate = said.startswith(("must ", "should ", "holds ", "is ", "needs "))
    sentence = f"The {label} {said}" if label and is_predicate else ": ".join(filter(None, (label, said)))
    return f"{sentence[:1].upper()}{sentence[1:]}."


def _unquoted(match: re.Match[str]) -> str:
    label = _LABELS.get(to_snake(match[1]))
    return f"the {label}" if label else f"“{match[1]}”"
