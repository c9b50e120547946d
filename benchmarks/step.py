"""Training images per second, beside the same network in PyTorch.

Ours has its real input and loss. PyTorch gets one ready batch and a stand-in loss, which is in its favour.
"""

import sys
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import report_row, run_worker
from yolo.darknet.network import Network, read_network
from yolo.datasets.records import open_records
from yolo.files import find_config

MUST_REACH = {False: 1.5, True: 1.05}  # By whether PyTorch has its channels last.
SECONDS = 8.0


def _describe(network: Network) -> list[dict[str, Any]]:
    """The layers, for a process that has no yolotf."""
    return [
        {"kind": type(layer).__name__}
        | {each.name: getattr(layer, each.name) for each in fields(layer) if each.name != "section"}
        for layer in network.layers
    ]


def rows(
    records: Path, cases: dict[str, tuple[int, int]], peer_python: Path, scratch: Path, repeats: int
) -> Iterator[dict[str, Any]]:
    """`cases` gives each cfg's side and batch size."""
    for name, (size, batch_size) in cases.items():
        cfg = find_config(name, ".cfg")
        network = read_network(cfg, len(open_records(records).index.classes)).with_size((size, size))
        run = partial(run_worker, scratch=scratch, size=size, batch_size=batch_size, seconds=SECONDS)
        theirs = partial(run, peer_python, "step_torch", layers=_describe(network))
        runs = [
            (
                run(sys.executable, "step_ours", records=records, cfg=cfg),
                theirs(channels_last=False),
                theirs(channels_last=True),
            )
            for _ in range(repeats)
        ]
        for is_last, must_reach in MUST_REACH.items():
            yield report_row(f"step, {cfg.stem}", must_reach, [(each[0], each[1 + is_last]) for each in runs])
