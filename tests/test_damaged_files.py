"""Seeded damage to each kind of file gives results or clear errors: no traceback, hang or runaway memory."""

import subprocess
import sys

import pytest

from tests.damage import CASES
from tests.helpers import ROOT, user_environment

# The seeds of the quick and the slow test of each of `damage.CASES`.
SEEDS = dict.fromkeys(
    ["cfg", "weights", "xml", "data.yaml", "yaml", "records", "foreign records", "run", "export"], (40, 300)
)
SEEDS |= {f"{kind} in training": (0, 25) for kind in ("cfg", "yaml", "records", "foreign records")}
SEEDS |= {"records in training": (25, 0), "run in training": (0, 10)}


def cases():
    for case, (quick, slow) in SEEDS.items():
        yield from [pytest.param(case, 1, quick)] * bool(quick)
        yield from [pytest.param(case, quick + 1, quick + slow, marks=pytest.mark.slow)] * bool(slow)


@pytest.mark.parametrize(("case", "first", "last"), list(cases()))
def test_damage_gives_a_result_or_a_message(case, first, last, tmp_path):
    command = [sys.executable, "-m", "tests.damage", case, str(first), str(last), tmp_path]
    result = subprocess.run(command, cwd=ROOT, env=user_environment(), capture_output=True, text=True)
    assert result.returncode == 0, f"{result.stderr}\nThe last was {(tmp_path / 'latest').read_text()}"
    outcomes = result.stdout.split()
    assert len(outcomes) == (last - first + 1) * len(CASES[case][1]) and "message" in outcomes
