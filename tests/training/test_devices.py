import json
import signal
import socket
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from tests.helpers import command_line, read_json, run_command, small_cfg, start, train_here, wait_until
from yolo.runs.folder import RunFolder
from yolo.runs.saver import read_checkpoint
from yolo.support.errors import YoloError
from yolo.training.distributed.cluster import Cluster, read_cluster

FIVE_STEPS = ["--steps=5", "--optimizer=sgd", "--sync_batch_norm"]


@contextmanager
def workers(*each_flags):
    """Worker processes on free loopback ports."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in each_flags]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    with ExitStack() as stack:
        processes = []
        for index, flags in enumerate(each_flags):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            processes.append(stack.enter_context(start(command_line("train", *flags), TF_CONFIG=config)))
            stack.callback(processes[-1].kill)
        yield processes


def finish(process, status=0):
    output = "".join(process.communicate(timeout=300))
    assert (process.returncode, "Traceback" in output) == (status, False), output
    return output


def assert_same_training(folder, expected):
    run = RunFolder(folder)
    ours, theirs = read_checkpoint(run.checkpoint(5)), read_checkpoint(expected.checkpoint(5))
    for name in theirs.keys() - {"training/seconds", "training/interval"}:
        np.testing.assert_allclose(
            ours[name], theirs[name], rtol=1e-4, atol=2e-4 if "velocity" in name else 1e-5, err_msg=name
        )
    assert run.metrics()[-1]["ap50"] == pytest.approx(expected.metrics()[-1]["ap50"], abs=1e-3)
    counts = [[item["truths"] for item in read_json(each.findings)["classes"]] for each in (run, expected)]
    assert counts[0] == counts[1]  # Validation met each image once.


@pytest.fixture(scope="module")
def on_one_device(tiny_flags, tmp_path_factory):
    return train_here(*tiny_flags, *FIVE_STEPS, f"--run_dir={tmp_path_factory.mktemp('one')}")


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_logical_devices_match_one(tiny_flags, on_one_device, tmp_path, count):
    result = run_command("train", *tiny_flags, *FIVE_STEPS, f"--run_dir={tmp_path}", f"--cpu_devices={count}")
    assert f"{count} CPU, float32, synchronised batch norm" in result.stdout
    assert_same_training(tmp_path, on_one_device)


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_hosts_match_one_and_only_the_chief_writes(tiny_flags, on_one_device, tmp_path, count):
    flags = ([*tiny_flags, *FIVE_STEPS, "--nocache", f"--run_dir={tmp_path / str(rank)}"] for rank in range(count))
    with workers(*flags) as processes:
        assert all(f"{count} CPU on {count} hosts" in finish(process) for process in processes)
    assert [folder.name for folder in tmp_path.iterdir()] == ["0"]
    assert_same_training(tmp_path / "0", on_one_device)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("one", "two"),
    [
        (["--subdivisions=2"], []),
        (["--subdivisions=4", "--xla"], ["--subdivisions=4", "--xla"]),
        (["--subdivisions=2", "--recipe=darknet"], ["--subdivisions=1", "--recipe=darknet"]),
    ],
)
def test_a_device_with_its_own_batch_norm_is_like_a_subdivision(shapes_records, tmp_path, one, two):
    (tmp_path / "net.cfg").write_text(
        small_cfg("detection").replace("[connected]", "[dropout]\n[connected]") + "random=1"
    )
    flags = [f"--data={shapes_records}", f"--model={tmp_path / 'net.cfg'}", "--steps=2", "--optimizer=sgd"]
    flags += ["--batch_size=8", "--learning_rate=0.001"]
    expected = train_here(*flags, *one, f"--run_dir={tmp_path / 'one'}")
    run_command("train", *flags, *two, f"--run_dir={tmp_path / 'two'}", "--cpu_devices=2")
    found, expected = (np.fromfile(run.weights(2), "<f4", offset=20) for run in (RunFolder(tmp_path / "two"), expected))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_synchronised_parts_train_in_float16_on_two_devices(tiny_flags, tmp_path):
    flags = ["--steps=60", "--batch_size=8", "--subdivisions=4", "--sync_batch_norm", "--precision=float16"]
    flags.append("--loss=ModernLoss")  # From scratch, the task-aligned loss first rises.
    run_command("train", *tiny_flags, *flags, "--cpu_devices=2", f"--run_dir={tmp_path}")
    first, last = RunFolder(tmp_path).metrics()
    assert last["loss"] < first["loss"]


@pytest.mark.parametrize(
    ("victim", "number", "words"),
    [
        (0, signal.SIGKILL, "another host has stopped"),
        pytest.param(1, signal.SIGKILL, "another host has stopped", marks=pytest.mark.slow),
        pytest.param(1, signal.SIGTERM, "stopped and saved", marks=pytest.mark.slow),
    ],
)
def test_when_a_host_stops_the_other_exits_and_a_restart_resumes(tiny_flags, tmp_path, victim, number, words):
    run, flags = RunFolder(tmp_path / "0"), [*tiny_flags, "--steps=100", "--save_every_steps=10"]
    each = [[*flags, f"--run_dir={tmp_path / str(rank)}"] for rank in range(2)]
    with workers(*each) as processes:
        wait_until(run.checkpoint_steps, processes[0])
        processes[victim].send_signal(number)
        assert words in finish(processes[1 - victim], status=1)
    resumed = f"Resuming from step {run.checkpoint_steps()[-1]}."
    if number == signal.SIGTERM:  # On another count of devices.
        assert resumed in run_command("train", *each[0]).stdout
    else:
        with workers(*each) as processes:
            assert all(resumed in finish(process) for process in processes)
    assert run.checkpoint_steps()[-1] == 100


@pytest.mark.slow
def test_hosts_that_disagree_say_on_what(tiny_flags, tmp_path):
    with workers(
        *([*tiny_flags, f"--run_dir={tmp_path}", f"--seed={seed}", "--anchors=keep"] for seed in (1, 2))
    ) as processes:
        assert all("--seed is 1 on host 0, but 2 on host 1" in finish(process, 1) for process in processes)


def test_the_chief_comes_first(monkeypatch):
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}}))
    assert read_cluster() == Cluster(("a:1", "b:1", "c:1"), 2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{'cluster': {}}", "Invalid JSON"),
        ('{"cluster": {"worker": ["a:1"]}}', "task: Field required"),
        ('{"cluster": {"worker": ["a"]}, "task": {"type": "worker", "index": 0}}', "should be HOST:PORT"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "no worker with the index 1"),
        ('{"cluster": {"worker": ["a:1", "a:1"]}, "task": {"type": "worker", "index": 1}}', "each address once"),
        ('{"cluster": {"ps": ["a:1"]}, "task": {"type": "ps", "index": 0}}', "'chief' or 'worker'"),
    ],
)
def test_a_bad_tf_config_is_named(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(YoloError, match=f"TF_CONFIG: .*{message}"):
        read_cluster()


def test_a_gpu_that_is_not_there_is_named(tiny_flags, tmp_path):
    with pytest.raises(YoloError, match=r"TensorFlow sees \d+ GPUs"):
        train_here(*tiny_flags, f"--run_dir={tmp_path}", "--gpus=0,99")
