"""The policies that cover one agent in one phase, ready to apply."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from gateway.policies.detectors import Detector, built_in, of_pattern
from gateway.policies.patterns import compile_pattern
from gateway.policies.settings import Phase, PolicySettings

_PATTERN_BYTES = 128
"""RE2 cannot tell whether a text ends in half a match, so this much of a stream is kept back for a pattern."""
_TAIL_BYTES = 512


class LocalPolicy(NamedTuple):
    """A policy that has detectors or patterns."""

    name: str
    settings: PolicySettings
    detectors: list[Detector]


class Rules:
    def __init__(self, policies: Mapping[str, PolicySettings], agent: str, phase: Phase, salt: bytes) -> None:
        """`salt` keeps a match from being guessed from the hash that replaces an id."""
        self.agent, self.phase, self.salt = agent, phase, salt
        self.local = [LocalPolicy(name, each, _detectors(each)) for name, each in policies.items() if not each.url]
        self.remote = {name: each for name, each in policies.items() if each.url}
        self.detectors = [detector for rule in self.local for detector in rule.detectors]
        self.changes_nothing = not self.remote and all(rule.settings.action == "log" for rule in self.local)
        written = "".join([agent, *(name + each.model_dump_json() for name, each in policies.items())])
        self.version = hashlib.sha256(written.encode()).hexdigest()[:16]
        """The same on every node that has the same settings."""
        # A call to RE2 costs more than a short text does, so the built-in detectors share theirs.
        known = {detector.name: detector for detector in self.detectors if detector.opening}.values()
        patterns = [detector.candidates for detector in self.detectors if not detector.opening]
        any_known = "|".join(detector.candidates.pattern.decode() for detector in known)
        self._filters = [compile_pattern(any_known), *patterns] if known else patterns
        self._opening = compile_pattern(rf"(?:{'|'.join(each.opening for each in known)})\z") if known else None
        self._kept_bytes = _PATTERN_BYTES if patterns else 0

    def may_match(self, text: bytes) -> bool:
        return any(each.search(text) for each in self._filters)

    def settled(self, text: bytes) -> int:
        """The length of the start of the text, in which no new match can begin whatever follows."""
        opening = self._opening and self._opening.search(text[-_TAIL_BYTES:])
        return max(0, len(text) - max(self._kept_bytes, len(opening[0]) if opening else 0))


def _detectors(policy: PolicySettings) -> list[Detector]:
    patterns = (of_pattern(pattern, number) for number, pattern in enumerate(policy.patterns, 1))
    return [*map(built_in, policy.detect), *patterns]
