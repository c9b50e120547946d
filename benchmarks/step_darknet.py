"""A training step in the `darknet` program, by its own clock, which leaves the loading of images out."""

import re
import subprocess
from pathlib import Path

from benchmarks.measure import Run
from yolo.darknet.network import Network


def _version() -> str:
    query = ["sh", "-c", "dpkg-query --show --showformat='Debian ${Version}' darknet || echo of an unknown build"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()


def measure(network: Network, images: Path, batch_size: int) -> Run:
    """`images` is from `peers.write_text_labels`."""
    folder = images.parent
    text = re.sub(r"(?m)^(batch|subdivisions|max_batches|random)=.*\n", "", network.to_cfg())
    (folder / "net.cfg").write_text(text.replace("[net]", f"[net]\nbatch={batch_size}\nsubdivisions=1\nmax_batches=1"))
    (folder / "train.txt").write_text("".join(f"{path}\n" for path in images.iterdir()))
    (folder / "net.data").write_text(f"classes={network.classes}\ntrain=train.txt\nbackup=.\n")
    command = ["darknet", "detector", "train", "net.data", "net.cfg"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    (seconds,) = re.findall(r"rate, ([\d.]+) seconds", output)
    return {"value": batch_size / float(seconds), "name": f"Darknet, {_version()}"}
