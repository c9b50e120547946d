"""Training images per second, beside the same network in PyTorch and Darknet.

Ours has its real input and loss. PyTorch gets one ready batch and a stand-in loss, which is in its favour.
"""

import logging
import shutil
import sys
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import step_darknet
from benchmarks.measure import report_row, run_worker
from benchmarks.peers import write_text_labels
from yolo.darknet.network import Network, read_network
from yolo.datasets.records import open_records
from yolo.support.files import find_config

logger = logging.getLogger("yolo.benchmarks")

MUST_REACH = {False: 1.5, True: 1.05}  # By whether PyTorch has its channels last.
MUST_REACH_DARKNET = 8.0
DARKNET_CFG = "yolov3-tiny"  # Debian's Darknet is older than the others' layers.
SECONDS = 6.0


def describe_layers(network: Network) -> list[dict[str, Any]]:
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
        theirs = partial(run, peer_python, "step_torch", layers=describe_layers(network))
        peers = [(floor, partial(theirs, channels_last=is_last)) for is_last, floor in MUST_REACH.items()]
        if name == DARKNET_CFG and shutil.which("darknet"):
            images = write_text_labels(open_records(records).split("train"), scratch / "darknet")
            peers.append((MUST_REACH_DARKNET, partial(step_darknet.measure, network, images, batch_size)))
        elif name == DARKNET_CFG:
            logger.warning("there is no darknet program, so its row is left out. Debian has a package of that name.")
        ours = partial(run, sys.executable, "step_ours", records=records, cfg=cfg)
        runs = [(ours(), *(peer() for _, peer in peers)) for _ in range(repeats)]
        for place, (must_reach, _) in enumerate(peers, 1):
            yield report_row(f"step, {cfg.stem}", must_reach, [(each[0], each[place]) for each in runs])
