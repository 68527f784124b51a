"""Text into search terms. Cards and queries pass through the same rules, and no character has a special meaning."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Final, TypeAlias

import Stemmer  # type: ignore[import-not-found]

from registry.search.languages import Languages

Stem: TypeAlias = tuple[str, str]
"""A language other than English, and a word's stem in it."""

# Scripts that put no space between words: Thai, Lao, kana, Han. Hangul joins particles to its words.
_UNSPACED: Final = "\u0e00-\u0eff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
# `\w` leaves out the vowel signs of Indic scripts, which would cut their words into single letters.
_LETTER: Final = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_TOKEN: Final = re.compile(rf"([{_UNSPACED}]+)|({_LETTER}+(?:(?:\+\+|#)(?!\w))?)")
_CAMEL_CASE_BOUNDARY: Final = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z]{3})(?=\d)")
_ACCENTS: Final = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_CLITIC: Final = re.compile(r"(?<=\w)['\u2019](?:s|t|m|d|re|ve|ll)\b")
_PLAIN_LETTERS: Final = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})

_STOP_WORDS: Final = frozenset(
    """
    a about above after again against all also am an and any are as at be because been before being below between both
    but by can could did do does doing don down during each few for from further had has have having he her here hers
    him his how i if in into is it its itself just may me might more most must my myself no nor not of off on once only
    or other our ours out over own please same shall she should so some such than that the their theirs them then there
    these they this those through to too under until up us very was we were what when where which while who whom why
    will with would you your yours yourself
    """.split()  # noqa: SIM905
)


def spaced(name: str) -> str:
    """`getStockPrice` or `stock_price` as words."""
    return _CAMEL_CASE_BOUNDARY.sub(" ", name).replace("_", " ").replace("-", " ")


class Analyzer:
    """Not safe to share between threads, since the stemmer keeps a cache."""

    def __init__(self) -> None:
        self._stemmer = Stemmer.Stemmer("english")
        self._languages = Languages()

    def terms(self, text: str, *, keep_stop_words: bool = False) -> list[str]:
        """Every word is stemmed as English, so the same word is the same term in any text."""
        words: list[str] = []
        for run, word in _TOKEN.findall(_CLITIC.sub("", _unaccented(text))):
            if run:
                # Single characters find one-character words; pairs rank the right words first.
                words += [*run, *map("".join, pairwise(run))]
            else:
                words.append(word)
                if not word.islower() and len(parts := _CAMEL_CASE_BOUNDARY.split(word)) > 1:
                    words += parts
        folded = [word.lower() if word.isascii() else word.casefold().translate(_PLAIN_LETTERS) for word in words]
        # In capitals, IT, US and WHO are names.
        kept = [
            term
            for term, word in zip(folded, words, strict=True)
            if keep_stop_words or term not in _STOP_WORDS or (len(word) > 1 and word.isupper())
        ]
        return list(map(sys.intern, self._stemmer.stemWords(kept)))

    def languages(self, texts: Iterable[str]) -> set[str]:
        """Those, besides English, that any of the texts may be in."""
        return {language for text in texts for language in self._languages.of(text, _STOP_WORDS)}

    def stems(self, text: str, languages: Collection[str]) -> set[tuple[Stem, str]]:
        """The stems that the text's words have in these languages, each with the term of its word."""
        if not languages:
            return set()
        # The marks that are left after composing, such as Arabic's vowels, would cut a word in pieces.
        text = _ACCENTS.sub("", unicodedata.normalize("NFKC", text).lower())
        return {
            ((language, _unaccented(stem)), term)
            for word in {word for _, word in _TOKEN.findall(text) if word}
            for term in self.terms(word)[:1]
            # A stemmer expects accents, and people leave them out.
            for spelling in {word, _unaccented(word) or word}
            for language, stem in self._languages.stems(spelling, languages)
        }


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
