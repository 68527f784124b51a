"""The programs in examples/delegation, run as a reader runs them."""

import subprocess
import sys

from tests.support.programs import ROOT
from tests.support.server import clean_environment


def run(name):
    command = [sys.executable, f"examples/delegation/{name}.py"]
    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_the_orchestrator_passes_up_only_claims_with_evidence():
    answer, _, tree = run("orchestrator").partition("$ waybill tasks tree")
    assert "The connection pool ran out." in answer
    assert "Traffic tripled" in answer
    assert "DNS" not in answer
    assert "guesser  failed (contract)" in tree
    assert "spent $0.08, 8,600 tokens, 3 tasks" in tree


def test_triage_ends_with_a_specialist_or_a_person():
    lines = run("triage").splitlines()
    assert {"Refunded $30.", "Refunded $900, and the sofa will be collected."} <= set(lines)
    trees = [line.partition("  completed")[0] for line in lines if "  completed" in line]
    assert trees == ["triage → refunds", "triage → refunds → human"]


def test_the_hierarchy_stops_at_its_depth():
    printed = run("hierarchy")
    assert (printed.count("writer  completed"), printed.count("intern  rejected (depth)")) == (4, 8)
    assert "intern  completed" not in printed
