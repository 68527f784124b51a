"""What every part of one world shares."""

from collections import Counter

from benchmarks.simulation.clock import SECOND, START, Clock
from benchmarks.simulation.dice import Dice
from benchmarks.simulation.evidence import Evidence
from benchmarks.simulation.trace import Trace
from gateway.limits import Limits

BUSY_SECONDS = 12
"""Tasks start within this time."""
FAULTS_STOP = START + 80 * SECOND

LIMITS = Limits(
    task_bytes=30_000,
    working_seconds=240,
    waiting_seconds=75,
    reply_seconds=8,
    unreachable_seconds=4,
    silence_seconds=3,
    stall_seconds=6,
    depth=2,
    children=3,
    handoffs=3,
)
"""Small enough for every one to be reached."""
_PLAIN_LIMITS = LIMITS.model_dump()


class Scene:
    def __init__(self, seed: int) -> None:
        self.clock = Clock()
        self.dice = Dice(seed)
        self.trace = Trace(self.clock)
        self.evidence = Evidence(_PLAIN_LIMITS)
        self.faults: Counter[str] = Counter()
        self.roughness = self.dice.pick((0, 0.5, 1, 1, 2, 4))
        """Scales the chance of every fault. A world with none leaves the gateway no excuse."""
        self.has_backends = seed % 3 == 0
        """Most of its agents have several backends, and conversations go on for several tasks."""
        self.chooses_backends = seed % 12 == 6
        """Some of its new conversations name their backend, as a replay does."""
        self.has_queues = seed % 4 == 1
        """Most of its agents have `queue_seconds`."""
        self.has_tokens = seed % 5 == 4
        """Its agents are called with their callers' tokens, which lapse."""
        self.has_policies = seed % 7 == 5
        """Most of its agents have policies, and many messages hold a secret."""
        self.has_workspace = seed % 7 == 2
        """One caller is in a workspace, whose month runs out."""
        if self.has_workspace:
            self.evidence.monthly_usd, self.evidence.monthly_tasks = self.dice.pick(((8_000_000, 1000), (10**9, 10)))

    def strikes(self, probability: float) -> bool:
        """Whether a fault is to happen here."""
        return self.clock.now < FAULTS_STOP and self.dice.chance(probability * self.roughness)

    def note_fault(self, kind: str, task_id: str = "", where: str = "") -> None:
        self.faults[kind] += 1
        self.trace.note(task_id, "FAULT", f"{kind} {where}")
