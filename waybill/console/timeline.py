"""A delegation tree, laid out in time: a row for each task, and a bar for each of its legs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gateway.api.views import LegView, TreeNode

_MOST_ROWS = 300
_THINNEST = 0.6


@dataclass(frozen=True)
class Bar:
    leg: LegView
    seconds: float
    left: float
    width: float
    """Both in percent of the whole span."""


@dataclass(frozen=True)
class Row:
    task: TreeNode
    depth: int
    bars: list[Bar]
    is_short: bool
    """An agent of this task, or of one below it, reported no cost."""


@dataclass(frozen=True)
class Timeline:
    seconds: float
    rows: list[Row]
    left_out: int


def draw(tree: TreeNode) -> Timeline:
    nodes = list(_walk(tree, 0))
    seconds = max(0.001, *((_end(node) - tree.created_at).total_seconds() for node, _ in nodes))

    def bars(node: TreeNode) -> Iterator[Bar]:
        edges = [node.created_at, *(leg.started_at for leg in node.legs[1:]), _end(node)]
        for leg, (start, end) in zip(node.legs, itertools.pairwise(edges), strict=False):
            length = max(0, (end - start).total_seconds())
            width = max(_THINNEST, 100 * length / seconds)
            left = min(100 - width, 100 * (start - tree.created_at).total_seconds() / seconds)
            yield Bar(leg, length, round(max(0, left), 2), round(width, 2))

    rows = [Row(node, depth, list(bars(node)), _is_short(node)) for node, depth in nodes[:_MOST_ROWS]]
    return Timeline(seconds, rows, len(nodes) - len(rows))


def _walk(node: TreeNode, depth: int) -> Iterator[tuple[TreeNode, int]]:
    yield node, depth
    for child in sorted(node.children, key=lambda child: child.created_at):
        yield from _walk(child, depth + 1)


def _is_short(node: TreeNode) -> bool:
    return any(leg.unreported for leg in node.legs) or any(map(_is_short, node.children))


def _end(node: TreeNode) -> datetime:
    return node.created_at + timedelta(seconds=node.seconds)
