"""TF_CONFIG: the hosts of a run, and which of them this one is. It is checked before TensorFlow starts."""

import os
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from yolo.support.errors import YoloError

_EXAMPLE = '{"cluster": {"worker": ["one:2222", "two:2222"]}, "task": {"type": "worker", "index": 0}}'
_Job = Literal["chief", "worker"]


class _Task(BaseModel):
    type: _Job
    index: NonNegativeInt


class _Config(BaseModel):
    cluster: dict[_Job, list[Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]]]
    task: _Task


class Cluster(NamedTuple):
    addresses: tuple[str, ...] = ("localhost",)  # The chief's comes first.
    rank: int = 0

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


def read_cluster() -> Cluster:
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return Cluster()
    try:
        config = _Config.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"] if part != "[key]")
        reason = "an address should be HOST:PORT" if fault["type"] == "string_pattern_mismatch" else fault["msg"]
        raise YoloError(f"TF_CONFIG: {place}{reason}. Write it as {_EXAMPLE}, or unset it.") from None
    chiefs, task = config.cluster.get("chief", []), config.task
    addresses = (*chiefs, *config.cluster.get("worker", []))
    if task.index >= len(config.cluster.get(task.type, [])):
        raise YoloError(f"TF_CONFIG: its cluster has no {task.type} with the index {task.index}. They count from 0.")
    if len(set(addresses)) < len(addresses) or len(chiefs) > 1:
        raise YoloError("TF_CONFIG: list each address once, and at most one chief.")
    return Cluster(addresses, task.index + len(chiefs) * (task.type == "worker"))
