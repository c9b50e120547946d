"""That the benchmarks work and reckon rightly. Nothing here depends on speed."""

from benchmarks.accuracy import gain_row
from benchmarks.hard_sets import HARD_SETS, draw_hard_set
from benchmarks.measure import limit_row, report_row
from benchmarks.run import BenchmarkSettings, run_benchmarks
from tests.helpers import make_records
from yolo.support.files import read_json


def test_a_ratio_is_of_medians_and_above_one_when_we_are_ahead():
    runs = [({"value": ours}, {"value": theirs, "name": "peer"}) for ours, theirs in [(9, 2), (1, 4), (6, 3)]]
    assert report_row("rate", 1.5, runs)["ratio"] == 2
    assert report_row("time", 1.5, runs, less_is_better=True)["ratio"] == 0.5
    assert limit_row("share", [0.01, 0.05, 0.3], 0.1)["ratio"] == 2


def test_a_gain_meets_its_floor_just_when_the_ratio_does():
    rows = [gain_row("mean", ours, 0.5, "peer", least_gain=0.02) for ours in (0.51, 0.53)]
    assert [(row["gain"], row["ratio"] >= row["must_reach"]) for row in rows] == [(0.01, False), (0.03, True)]


def test_the_hard_sets_have_all_their_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.hard_sets.SPLIT_SIZES", {"train": 50})
    folders = [make_records(draw_hard_set(name, tmp_path / name), tmp_path / f"{name}-records") for name in HARD_SETS]
    assert [len(read_json(folder / "summary.json", "")["classes"]) for folder in folders] == [4, 20, 6]


def test_the_output_has_the_promised_rows(tmp_path):
    run_benchmarks(BenchmarkSettings(only="answers", repeats=1, output=tmp_path / "speed.json"))
    rows = read_json(tmp_path / "speed.json", "")["rows"]
    assert [row.keys() >= {"name", "peer", "ours", "theirs", "ratio", "must_reach"} for row in rows] == [True] * 4
