"""Checks a bundle's training step against TensorFlow's numbers, and times it beside PyTorch's.

Run `python -m benchmarks.gpu_replay FOLDER [jax] [eager] [compiled]`, with NumPy, JAX and PyTorch alone. Each side has
one ready batch on the device and reads its loss at every step. PyTorch has a stand-in loss, fused AdamW and no average
of the weights, all of which is in its favour.
"""

import gzip
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import WARMUP_BATCHES, Run, images_per_second

SIDES = ("jax", "eager", "compiled")
SECONDS, REPEATS = 2.0, 3
ALIAS = re.compile(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>")
Arrays = Mapping[str, np.ndarray]


def _rates(steps: Iterator[float], batch_size: int) -> list[int]:
    for _ in range(WARMUP_BATCHES):
        next(steps)
    return sorted(round(images_per_second(steps, batch_size, SECONDS)) for _ in range(REPEATS))


def change_error(before: Arrays, expected: Arrays, found: Arrays, prefixes: tuple[str, ...]) -> float:
    """The length of the error over the length of the step's change, in all arrays whose names start so."""
    names = [name for name in expected if name.startswith(prefixes)]
    error, change = (
        np.linalg.norm([np.linalg.norm(expected[name] - other[name]) for name in names]) for other in (found, before)
    )
    return float(f"{error / change:.2g}")


def replay(folder: Path, program: Mapping[str, Any], batch: list[np.ndarray], expected_loss: float) -> Run:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.
    import jax
    from jax.extend import backend

    jax.config.update("jax_enable_x64", True)  # For the step's number.
    text, started = gzip.decompress((folder / program["file"]).read_bytes()).decode(), time.perf_counter()
    device = jax.devices()[0]
    executable = backend.get_backend().compile_and_load(text, [device], backend.get_compile_options(1, 1))
    run: Run = {"device": device.device_kind, "compile_seconds": round(time.perf_counter() - started)}
    before, expected = (dict(np.load(folder / f"{name}.npz")) for name in ("before", "after"))
    arguments = [jax.device_put(array) for array in (*batch, *(before[name] for name in program["variables"]))]
    updates = [(int(argument), int(output)) for argument, output in ALIAS.findall(text)]

    def take_steps() -> Iterator[float]:
        while True:
            outputs = executable.execute(arguments)
            for argument, output in updates:
                arguments[argument] = outputs[output]
            yield float(outputs[0])

    steps = take_steps()
    run["loss_error"] = float(f"{abs(next(steps) / expected_loss - 1):.2g}")
    found = dict(zip(program["variables"], map(np.array, arguments[len(batch) :]), strict=True))
    run["gradient_error"] = change_error(before, expected, found, ("training/velocity/", "training/mean/"))
    run["update_error"] = change_error(before, expected, found, ("training/raw/",))
    return run | {"images_per_second": _rates(steps, len(batch[0])), "last_loss": round(next(steps), 3)}


def time_pytorch(described: Mapping[str, Any], pixels: np.ndarray, precision: str, is_compiled: bool) -> Run:
    """`pixels` is uint8 [B, H, W, 3]."""
    import torch

    from benchmarks.torch_network import TorchNetwork

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    network = TorchNetwork(**described).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW([array for array in network.parameters() if array.requires_grad], 1e-4, fused=True)
    images = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2) / 255
    loss_of = torch.compile(network, mode="reduce-overhead", dynamic=False) if is_compiled else network

    def take_steps() -> Iterator[float]:
        while True:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = loss_of(images)
            loss.backward()
            optimizer.step()
            yield loss.item()

    return {"version": torch.__version__, "images_per_second": _rates(take_steps(), len(pixels))}


def main(folder: Path, sides: list[str]) -> None:
    bundle = json.loads((folder / "bundle.json").read_text())
    for program in bundle["programs"]:
        batch = [np.concatenate([array] * program["repeats"]) for array in np.load(folder / "batch.npz").values()]
        for side in sides:
            if side == "jax":
                run = replay(folder, program, batch, bundle["loss"])
            elif program["precision"] == "float32":
                continue  # That program is there for the check. GPUs train in bfloat16.
            else:
                run = time_pytorch(bundle["network"], batch[0], program["precision"], side == "compiled")
            print(
                json.dumps({"side": side, "precision": program["precision"], "batch": len(batch[0])} | run), flush=True
            )


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(SIDES):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or list(SIDES))
