"""Applies detectors and patterns to the protocol's objects. It does no I/O."""

import hmac
import sys
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from a2a_wire.types import Artifact, Message, Metadata, Part, Role, SendRequest, Task
from gateway.answer import is_thinking
from gateway.delegation.extension import KEY, without_ours
from gateway.machine.records import PolicyDecision
from gateway.policies.rules import Rules
from gateway.policies.texts import read_text, to_bytes, to_text, with_text
from gateway.rules.idempotency import is_uuid

Carrier = TypeVar("Carrier", bound=Message | Artifact)

_UNREADABLE = "a file that cannot be read"
_REMEMBERED_BYTES = 4096
_OUR_PROSE = frozenset({"reason", "stopCondition", "stop_condition", "summary", "to", "fallback"})
"""The values under `metadata.waybill` that are passed on or quoted. The others are the gateway's, as its token is."""


class Cut(NamedTuple):
    start: int
    end: int
    mark: bytes


class Scan:
    """Gives what it is shown with the matches cut out, and keeps count of which policies have matched."""

    def __init__(self, rules: Rules, *, can_hold: bool = True, own_files: Collection[str] = ()) -> None:
        """What no person can be asked about is cut, not held. `own_files` are URLs that the gateway has made."""
        self.rules = rules
        self._cutting = ("redact", "deny") if can_hold else ("redact", "deny", "hold")
        self._own_files = own_files
        self._last_clean, self._last_clean_id = b"", ""
        self._found: defaultdict[str, set[str]] = defaultdict(set)

    def take_decisions(self) -> list[PolicyDecision]:
        """One for each policy that has matched since the last call."""
        if not self._found:
            return []
        found, self._found, rules = self._found, defaultdict(set), self.rules
        return [
            PolicyDecision(
                policy=name,
                phase=rules.phase,
                agent=rules.agent,
                action="redact" if policy.action == "hold" and "hold" in self._cutting else policy.action,
                reason=f"Found: {', '.join(sorted(found[name]))}.",
            )
            for name, policy, _ in rules.local
            if name in found
        ]

    # Values

    def text(self, text: str) -> str:
        cuts = self._cuts(data := to_bytes(text)) if text else None
        return to_text(_without(data, cuts)) if cuts else text

    def value(self, value: Any) -> Any:
        """Any JSON, with its keys. A number that matches becomes a string."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return without_clashes([(self.text(key), self.value(each)) for key, each in value.items()])
        if isinstance(value, list):
            return [self.value(each) for each in value]
        if type(value) is int or (type(value) is float and value.is_integer()):  # Over gRPC, every number is a double.
            return value if (cut := self.text(digits := str(int(value)))) is digits else cut
        return value

    def metadata(self, metadata: Metadata | None) -> Metadata | None:
        if not metadata:
            return metadata
        scanned: Metadata = self.value(without_ours(metadata) or {})
        return scanned | {KEY: self._ours(metadata[KEY])} if KEY in metadata else scanned

    def _id(self, given: str) -> str:
        """One that matches becomes a hash, so that two stay apart. Ids match by chance, so this is no decision."""
        if given == self._last_clean_id or is_uuid(given):
            return given
        if self.rules.may_match(to_bytes(given)) and Scan(self.rules, can_hold=False).text(given) != given:
            return f"redacted-{hmac.digest(self.rules.salt, to_bytes(given), 'sha256').hex()[:24]}"
        self._last_clean_id = given
        return given

    def _url(self, url: str) -> str:
        plain = unquote(url := self.text(url))
        return url if plain == url or (cut := self.text(plain)) == plain else cut

    def _ours(self, notes: Any) -> Any:
        if not isinstance(notes, dict):
            return notes
        return {
            self.text(key): self.value(value) if key in _OUR_PROSE else self._ours(value)
            for key, value in notes.items()
        }

    # Messages, artifacts and tasks

    def request(self, request: SendRequest) -> SendRequest:
        (message,), options = self.chunks([request.message]), request.configuration
        if message.reference_task_ids:
            message = message.replace(reference_task_ids=tuple(map(self._id, message.reference_task_ids)))
        if modes := options.accepted_output_modes:
            options = options.replace(accepted_output_modes=tuple(map(self.text, modes)))
        return request.replace(message=message, configuration=options, metadata=self.metadata(request.metadata))

    def task(self, task: Task) -> Task:
        """All that the agent has said in it. The caller's messages are left as they are."""
        said = [message for message in task.history if message.role is Role.AGENT]
        closing = task.status.message
        if not (said or closing or task.artifacts or task.metadata):
            return task
        messages = self._by_run([*said, closing] if closing else said)
        status = task.status.replace(message=messages.pop()) if closing else task.status
        scanned = iter(messages)
        return task.replace(
            status=status,
            history=[next(scanned) if message.role is Role.AGENT else message for message in task.history],
            artifacts=task.artifacts and self._by_run(task.artifacts),
            metadata=self.metadata(task.metadata),
        )

    def chunks(self, chunks: Sequence[Carrier]) -> list[Carrier]:
        """Messages or artifacts whose text runs on from each part to the next."""
        if len(chunks) == 1 and (text := _only_text(chunks[0])) is not None and not self._may_match(text):
            return [self._with_id(chunks[0])]
        parts = iter(self.parts([part for chunk in chunks for part in chunk.parts]))
        return [self._carrier(chunk, list(islice(parts, len(chunk.parts)))) for chunk in chunks]

    def parts(self, parts: Sequence[Part]) -> list[Part]:
        """Keeps the parts apart, so that a stream and a snapshot of it agree. A mark stands where its match began."""
        texts = [read_text(part) for part in parts]
        cuts = [self._cuts(text) if text else [] for text in texts]
        for places in _read_together(parts, texts, cuts) if len(parts) > 1 else ():
            pieces = [texts[place] or b"" for place in places]
            bounds = [0, *accumulate(map(len, pieces))]
            for start, end, mark in self._cuts(b"".join(pieces)):
                for index in range(bisect_right(bounds, start) - 1, bisect_right(bounds, end - 1)):
                    offset = bounds[index]
                    cuts[places[index]].append(Cut(start - offset, min(end, bounds[index + 1]) - offset, mark))
        return [self._part(*each) for each in zip(parts, texts, cuts, strict=True)]

    def settled(self, chunks: Sequence[Sequence[Part]], most: int = sys.maxsize) -> int:
        """How many of the first chunks, up to `most`, can go: no later text can change what matches in them."""
        texts = [b"".join(filter(None, map(read_text, parts))) for parts in chunks]
        text, detectors = b"".join(texts), self.rules.detectors
        if not (text and detectors):
            return len(chunks)
        ends = list(accumulate(map(len, texts)))
        count = min(most, bisect_right(ends, self.rules.settled(text)))
        if count and self._may_match(text):
            for start, end in sorted((span for each in detectors for span in each.spans(text)), reverse=True):
                if count and start < ends[count - 1] and (end > ends[count - 1] or end == len(text)):
                    count = bisect_right(ends, start)
        return count

    def _by_run(self, carriers: Sequence[Carrier]) -> list[Carrier]:
        scanned = {key: iter(self.chunks(run)) for key, run in runs_of(carriers).items()}
        return [next(scanned[run_key(carrier)]) for carrier in carriers]

    def _carrier(self, carrier: Carrier, parts: list[Part]) -> Carrier:
        changes: dict[str, Any] = {"parts": parts, "metadata": self.metadata(carrier.metadata)}
        if carrier.extensions:
            changes["extensions"] = tuple(map(self.text, carrier.extensions))
        if isinstance(carrier, Artifact):
            changes |= {"name": self.text(carrier.name), "description": self.text(carrier.description)}
        return self._with_id(carrier.replace(**changes))  # type: ignore[return-value]

    def _with_id(self, carrier: Carrier) -> Carrier:
        field = "artifact_id" if isinstance(carrier, Artifact) else "message_id"
        given = getattr(carrier, field)
        return carrier if (safe := self._id(given)) is given else carrier.replace(**{field: safe})  # type: ignore[return-value]

    def _part(self, part: Part, text: bytes | None, cuts: list[Cut]) -> Part:
        is_unread = text is None or part.url in self._own_files
        if is_unread and self.refuses_unreadable():
            return Part(text=f"[redacted: {_UNREADABLE}]")
        if text and cuts:
            part = with_text(part, _without(text, cuts))
        elif part.has_data:
            part = part.replace(data=self.value(part.data))
        elif part.url and not is_unread:
            part = part.replace(url=self._url(part.url))
        if part.metadata or part.filename or part.media_type:
            filename, media_type = self.text(part.filename), self.text(part.media_type)
            part = part.replace(metadata=self.metadata(part.metadata), filename=filename, media_type=media_type)
        return part

    def refuses_unreadable(self) -> bool:
        """Notes a file that cannot be read, and says whether it is to be left out."""
        minding = [rule for rule in self.rules.local if rule.settings.unreadable_files == "match"]
        for rule in minding:
            self._found[rule.name].add(_UNREADABLE)
        return any(rule.settings.action in self._cutting for rule in minding)

    def _may_match(self, text: bytes) -> bool:
        """A chunk is asked about twice in a row: whether it must wait, and what to cut from it."""
        if text == self._last_clean or not self.rules.may_match(text):
            self._last_clean = text if len(text) < _REMEMBERED_BYTES else b""
            return False
        return True

    def _cuts(self, text: bytes) -> list[Cut]:
        cuts: list[Cut] = []
        for name, policy, detectors in self.rules.local if self._may_match(text) else ():
            for detector in detectors:
                if spans := list(detector.spans(text)):
                    self._found[name].add(detector.name)
                if spans and policy.action in self._cutting:
                    mark = f"[redacted: {detector.name}]".encode()
                    cuts += [Cut(start, end, mark) for start, end in spans]
        return cuts


def run_key(carrier: Message | Artifact) -> Hashable:
    """Chunks run on whatever their ids: an agent's messages, and its artifacts of one name. Thinking is apart."""
    thinks = is_thinking(carrier.metadata) or any(is_thinking(part.metadata) for part in carrier.parts)
    return carrier.name if isinstance(carrier, Artifact) else None, thinks


def runs_of(carriers: Iterable[Carrier]) -> dict[Hashable, list[Carrier]]:
    runs: dict[Hashable, list[Carrier]] = {}
    for carrier in carriers:
        runs.setdefault(run_key(carrier), []).append(carrier)
    return runs


def without_clashes(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that comes again is numbered, so that no value is lost."""
    if len(plain := dict(items)) == len(items):
        return plain
    seen: Counter[str] = Counter()
    numbered = {}
    for key, value in items:
        seen[key] += 1
        numbered[key if seen[key] == 1 else f"{key} ({seen[key]})"] = value
    return numbered


def _read_together(parts: Sequence[Part], texts: list[bytes | None], cuts: list[list[Cut]]) -> list[list[int]]:
    """The places of the parts whose texts are joined, to find a match that is split among them.

    What adjoins a match can hide it, as when an answer's tokens are followed by the whole answer. So besides all of the
    parts, texts are joined without files, files without texts, and both without the parts that hold a match.
    """
    every = [place for place, text in enumerate(texts) if text]
    runs: defaultdict[tuple[bool, int], list[int]] = defaultdict(list)
    matched = 0
    for place in every:
        if cuts[place]:
            matched += 1
        else:
            runs[parts[place].text is None, matched].append(place)
    return [every, *(run for run in runs.values() if 1 < len(run) < len(every))]


def _only_text(carrier: Message | Artifact) -> bytes | None:
    """Its text, if that is all there is to read in it, as in most messages and chunks."""
    if len(carrier.parts) != 1 or carrier.metadata or carrier.extensions:
        return None
    part, is_labelled = carrier.parts[0], isinstance(carrier, Artifact) and (carrier.name or carrier.description)
    has_more = is_labelled or part.metadata or part.filename or part.media_type
    return None if has_more or part.text is None else to_bytes(part.text)


def _without(text: bytes, cuts: list[Cut]) -> bytes:
    """Cuts that overlap get one mark. One that began in an earlier part, and so starts below 0, gets none."""
    pieces, done = [], 0
    for start, end, mark in sorted(cuts):
        if start >= done:
            pieces += [text[done:start], mark]
        done = max(done, end)
    return b"".join([*pieces, text[done:]])
