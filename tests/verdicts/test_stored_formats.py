"""What the first release wrote and read opens whole. The files in `stored/` never change."""

import json
from dataclasses import asdict
from pathlib import Path

from atf._report import gate, html, policy, storage

STORED = Path(__file__).with_name("stored")


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_run_record_loses_nothing():
    run = storage.read(STORED)
    assert holds({"format": 1, **asdict(run)}, json.loads((STORED / "run.json").read_text()))
    assert "the wrong GPU" in html.render(run, STORED)


def test_a_policy_judges_the_record_as_it_did_also_with_that_as_baseline():
    run, rules = storage.read(STORED), policy.load(STORED / "gate.yaml")
    assert (rules.reruns, rules.flaky) == (1, "doubtful")
    again = gate.judge(run, rules, baseline=run)
    assert again.verdict.result == "pass"
    assert again.builds == run.builds
