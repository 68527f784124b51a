"""Finds card numbers, IBANs, email addresses, secrets and an operator's patterns in UTF-8 bytes, in linear time."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from gateway.policies.patterns import Pattern, compile_pattern
from gateway.policies.settings import DetectorName

Spans: TypeAlias = Iterator[tuple[int, int]]

_SPACE = r"[ \x{A0}\x{2009}\x{202F}]"
_GAP = r"(?:[\p{Zs}\p{Pd}\p{Cf}\x{2212}\r\n._+]|%20){0,3}"
"""What may stand between the groups of a card number, in prose, a file name or a URL."""
_DIGIT = r"\p{Nd}"
_LETTERS = r"\x{C0}-\x{24F}"
_GROUP = re.compile(r"((?:^%2\d|%20|\D)*)(\d*)")
"""A gap, and the digits after it."""
_HEX = b"0123456789abcdefABCDEF-"
_SHORTEST_HASH = 32
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
"""By the length of their IBANs (ISO 13616)."""
_SECRETS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}",
    r"glpat-[\w-]{20,}",  # GitLab
    r"xox[abprs]-[\w-]{10,}",  # Slack
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"AIza[\w-]{35}",  # Google
    r"\bsk-[\w-]{20,}",  # OpenAI and Anthropic
    r"\bwb_[\w-]{43}",  # Waybill
    r"eyJ[\w-]{8,}\.eyJ[\w.-]*[\w-]",  # A JWT
    r"Bearer [\w.~+/-]{20,}=*",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)",
)


class Detector(NamedTuple):
    name: str
    candidates: Pattern
    """Matches wherever `find` may find something."""
    find: Callable[[Pattern, bytes], Spans]
    opening: str = ""
    """An expression for the end of a text that more text could turn into a match. A pattern has none."""

    def spans(self, text: bytes) -> Spans:
        return self.find(self.candidates, text)


def of_pattern(pattern: str, number: int) -> Detector:
    """It is named by its number, since a pattern may spell out the very text that is to be kept out of the record."""
    return Detector(f"pattern {number}", compile_pattern(pattern), _matches)


@cache
def built_in(name: DetectorName) -> Detector:
    find: Callable[[Pattern, bytes], Spans] = _matches
    match name:
        case "card_number":
            candidates, find = rf"(?:%2\d)?{_DIGIT}(?:{_GAP}{_DIGIT}){{12,}}", _card_numbers
            opening = rf"%?{_DIGIT}(?:{_GAP}{_DIGIT}|-?[a-fA-F])*{_GAP}(?:%2?)?|%"
        case "iban":
            lengths = (
                rf"(?:{countries.replace(' ', '|')})\d\d(?:{_SPACE}?[A-Z0-9]){{{length - 4}}}"
                for length, countries in _IBAN_COUNTRIES.items()
            )
            candidates, find = f"(?i:{'|'.join(lengths)})", _ibans
            opening = (
                rf"(?i:[A-Z]{{2}}\d\d(?:{_SPACE}?[A-Z0-9]){{0,29}}{_SPACE}?|[A-Z]{{2}}\d|\b[A-Z]{{1,2}})|[A-Z]{{1,2}}"
            )
        case "email":
            candidates = rf"[\w.%+{_LETTERS}-]+(?:@|%40)(?:[A-Za-z0-9{_LETTERS}-]+\.)+[A-Za-z]{{2,}}"
            opening = rf"[\w.%+@{_LETTERS}-]+"
        case "secret":
            candidates, opening = "|".join(_SECRETS), r"(?:Bearer )?[\w.~+/=-]+|Bearer |-----BEGIN[A-Z -]*"
            find = partial(_each_kind, [compile_pattern(each) for each in _SECRETS])
    return Detector(name, compile_pattern(candidates), find, opening)


def _matches(pattern: Pattern, text: bytes) -> Spans:
    return (match.span() for match in pattern.finditer(text) if match.end() > match.start())


def _each_kind(kinds: list[Pattern], any_kind: Pattern, text: bytes) -> Spans:
    """In one search for them all, a kind that fails late would be tried again after each match of another."""
    return (span for kind in kinds for span in _matches(kind, text)) if any_kind.search(text) else iter(())


def _card_numbers(runs: Pattern, text: bytes) -> Spans:
    """A number is one group of digits, or groups as a card prints them. Other groups, such as a date, may adjoin it."""
    for run in runs.finditer(text):
        begun: list[tuple[int, str, tuple[str, ...]]] = []
        end = run.start()
        for group in _GROUP.finditer(run[0].decode()):
            gap, digits = group.groups()
            start = end + len(gap.encode())
            end = start + len(digits.encode())
            begun = [(at, number + digits, (*gaps, gap)) for at, number, gaps in begun if len(number) < 19]
            for at, number, gaps in [*begun, (start, digits, ())]:
                if _is_card_number(number) and _is_one_value(gaps) and not _is_in_longer_value(text, at, end):
                    yield at, end
            if len(digits) in (4, 8):
                begun.append((start, digits, ()))
            elif len(digits) < 3:
                begun = []


def _is_one_value(gaps: tuple[str, ...]) -> bool:
    """A line may wrap within a number. More lines are a column, and fewer than three points make decimals."""
    points = sum("." in gap for gap in gaps)
    return sum("\n" in gap for gap in gaps) < min(2, len(gaps) or 1) and (not points or points == len(gaps) >= 3)


def _is_in_longer_value(text: bytes, start: int, end: int) -> bool:
    """A UUID, a hash in hex or a decimal fraction. One in a few thousand holds digits that pass for a card's."""
    before, after = text[max(0, start - _SHORTEST_HASH) : start], text[end : end + _SHORTEST_HASH]
    around = before[len(before.rstrip(_HEX)) :] + after[: len(after) - len(after.lstrip(_HEX))]
    is_hex = len(around) + end - start >= _SHORTEST_HASH and bool(around.strip(b"0123456789-"))
    is_fraction = before[-1:] == b"." and before[-2:-1].isdigit() and text[start:end].isdigit()
    return (is_hex and not text[start:end].strip(_HEX)) or is_fraction


def _is_card_number(number: str) -> bool:
    """It has the prefix and the length of a card network's numbers, and passes the Luhn check."""
    if not 13 <= len(number) <= 19:
        return False
    prefix, length = int(number[:2]), len(number)
    is_issued = (
        (40 <= prefix <= 49 and length in (13, 16, 19))
        or (prefix in (34, 37) and length == 15)
        or (prefix in (30, 36, 38, 39) and length >= 14)
        or ((22 <= prefix <= 27 or prefix in (35, 81, 82) or 50 <= prefix <= 69) and length >= 16)
    )
    values = [int(digit) for digit in reversed(number)] if is_issued else []
    is_barcode = length == 13 and (sum(values[::2]) + 3 * sum(values[1::2])) % 10 == 0  # By EAN-13's check.
    return is_issued and not is_barcode and (sum(values[::2]) + sum(_DOUBLED[each] for each in values[1::2])) % 10 == 0


def _ibans(candidates: Pattern, text: bytes) -> Spans:
    """One in lower case must be a word of its own, so that a hash or a UUID is not taken for one."""
    at = 0
    while match := candidates.search(text, at):
        start, end = match.span()
        written = text[start:end].decode("ascii", "ignore").replace(" ", "")
        adjoins = any(each.isalnum() or each == b"-" for each in (text[max(0, start - 1) : start], text[end : end + 1]))
        number = int("".join(str(int(character, 36)) for character in written[4:] + written[:4]))
        is_iban = number % 97 == 1 and (written.isupper() or not adjoins)
        if is_iban:
            yield start, end
        at = end if is_iban else start + 4
