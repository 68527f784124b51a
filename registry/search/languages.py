"""Stems in languages other than English. A card's language is told by its script, or else by its commonest words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Final

import Stemmer  # type: ignore[import-not-found]

# By the first word of a letter's Unicode name.
_BY_SCRIPT: Final = {
    "ARABIC": ("arabic", "persian"),
    "ARMENIAN": ("armenian",),
    "CYRILLIC": ("russian", "serbian"),
    "DEVANAGARI": ("hindi", "nepali"),
    "GREEK": ("greek",),
    "TAMIL": ("tamil",),
}
# None of these is a common word of English.
_COMMON_WORDS: Final = {
    "catalan": "amb els les per una del dels que és",
    "czech": "pro na se je nebo ve ze který která které podle",
    "danish": "og af til på er som det den fra eller",
    "dutch": "het een en van voor naar op uit je uw te de",
    "estonian": "ja ning või kui mis jaoks",
    "finnish": "ja tai että joka sekä kanssa varten",
    "french": "le la les des du de et un une pour avec dans sur vos votre en aux",
    "german": "der die das den dem und für mit von ein eine einen zu im aus auf oder ihre nach",
    "hungarian": "az és egy hogy vagy számára alapján",
    "indonesian": "dan yang untuk dengan dari ke di anda atau",
    "italian": "il lo la gli le di e un una per con che del della dei delle",
    "lithuanian": "ir su iš apie arba pagal kuris",
    "norwegian": "og av til på er som det den fra eller",
    "polish": "w z na dla oraz się jest lub od przez",
    "portuguese": "o os de da dos das e em um uma para com que seu sua",
    "romanian": "și şi de la în cu pentru un din sau",
    "spanish": "el la los las de del y en un una para con por que su sus",
    "swedish": "och av för på är som det den från eller att ett",
    "turkish": "ve bir için ile bu veya olarak göre",
}
_ARTICLE: Final = "\u0627\u0644"
# Arabic's article, after any "and", "so", "with" or "like", or as it is shortened after "for".
_JOINED_ARTICLE: Final = re.compile(f"^[\u0648\u0641]?(?:[\u0628\u0643]?{_ARTICLE}|\u0644\u0644)(?=...)")


class Languages:
    """Not safe to share between threads. A stemmer is made when it is first needed."""

    def __init__(self) -> None:
        self._stemmer = cache(Stemmer.Stemmer)
        self._by_word: dict[str, list[str]] = {}
        for language, words in _COMMON_WORDS.items():
            for word in words.split():
                self._by_word.setdefault(word, []).append(language)

    def of(self, text: str, english: frozenset[str]) -> set[str]:
        """The languages that the text may be in. One in Latin letters needs more of its own words than of `english`."""
        words = set(text.lower().split())
        found: set[str] = set()
        if common := words & self._by_word.keys():
            votes = Counter(language for word in common for language in self._by_word[word])
            if (most := max(votes.values())) > len(words & english):
                found.update(language for language, count in votes.items() if count == most)
        if not text.isascii():
            found.update(language for letter in set(text) for language in _BY_SCRIPT.get(_script(letter), ()))
        return found

    def stems(self, word: str, languages: Iterable[str]) -> list[tuple[str, str]]:
        """Each of these languages that is written in the word's script, with the word's stems in it."""
        possible = _BY_SCRIPT.get(_script(word[0]), _COMMON_WORDS)
        return [
            (language, self._stemmer(language).stemWord(form))
            for language in languages
            if language in possible
            for form in _forms(word, language)
        ]


def _forms(word: str, language: str) -> set[str]:
    """Snowball takes an Arabic word with no article for a verb, and so cuts the first letter off many nouns."""
    return {word, _ARTICLE + _JOINED_ARTICLE.sub("", word)} if language == "arabic" else {word}


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
