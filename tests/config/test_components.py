from __future__ import annotations

import re

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, TINY_CFG, run_command, train_here
from tests.training.test_plan import plan
from tests.training.test_step import take_steps
from yolo import configure
from yolo.components import Loss, Schedule
from yolo.config import create, load_config, register, registry
from yolo.config.flags import format_flagfile, parse_flags
from yolo.config.settings import COMMANDS, TrainSettings
from yolo.pipeline.rows import Rows
from yolo.support.errors import YoloError
from yolo.training.distributed.feed import augmented_batches

BUILT_IN = [each.name for each in registry.components()]


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_components", dict(registry._components))


@pytest.fixture
def run(capsys, caplog, monkeypatch):
    monkeypatch.setattr("yolo.cli.command.console_output", lambda: caplog.at_level("INFO", "yolo"))

    def configure_here(*arguments, fails=False):
        caplog.clear()
        if fails:
            with pytest.raises(SystemExit, match="1"):
                configure.main(list(map(str, arguments)))
        else:
            configure.main(list(map(str, arguments)))
        return "".join(capsys.readouterr()) + "\n".join(caplog.messages)

    return configure_here


@pytest.mark.parametrize("minimal", ["--minimal", "--nominimal"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_template_passes_and_builds_once_it_is_filled_in(run, tmp_path, name, minimal):
    (path := tmp_path / "a.yaml").write_text(text := run("generate", minimal, name))
    if "# required" in text:
        assert "is required" in run("analyze", path, fails=True)
        path.write_text(text.replace(" # required", "[5, 9]"))
    assert "no faults" in run("analyze", path)
    (value,) = load_config(path).values()
    assert all(map(callable, np.ravel([create(value)])))
    flags = run("help", name).rpartition("As flags:")[2].replace("...", "5").split()
    assert name in format_flagfile(parse_flags(TrainSettings, ["--data=a", "--run_dir=b", *flags]))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_template_passes_with_every_default_switched_on(run, tmp_path, command):
    text = run("generate", command, *["SGD", "Noise", "Zoom"] * (command == "train"))
    text = re.sub(r"(?m)^( *)# (\w+: \S+)$", r"\1\2", text.replace(" # required", "x")).replace(
        "data_dir: null", "data_dir: x"
    )
    (tmp_path / "a.yaml").write_text(text)
    assert "no faults" in run("analyze", tmp_path / "a.yaml", f"--command={command}")


def test_analyze_gives_every_fault_at_once_and_what_differs(run, tmp_path):
    text = "data: a\nepocs: 3\nkeep: 5\nseed: 0\nbatch_size: many\nschedule:\n- !LinearWarmup {step: 5}\n- !Cosine\n"
    (tmp_path / "a.yaml").write_text(text)
    flags = "--data=a --epocs=3 --keep=5 --seed=0 --batch_size=many --schedule=LinearWarmup,Cosine --schedule.0.step=5"
    (tmp_path / "a.flags").write_text(flags.replace(" ", "\n"))
    for name, line in [("a.yaml", 8), ("a.flags", 6)]:
        output = run("analyze", tmp_path / name, fails=True)
        for words in ["5 faults", "run_dir is required", ":2: .*mean (--)?epochs", ":5: .*integer", ":7: .*0.steps"]:
            assert re.search(words, output)
        assert re.search(f":{line}: .*Did you mean CosineDecay", output)
        assert re.search(r"keep +5 +20", output)
        assert "seed" not in output
        trained = run_command("train", f"--{'config' if 'yaml' in name else 'flagfile'}={tmp_path / name}", status=1)
        assert "5 faults" in trained.stderr


def test_analyze_gives_every_fault_of_a_cfg(run, tmp_path):
    text = (
        TINY_CFG.replace("batch_normalize", "batch_normalise", 1)
        .replace("=logistic", "=logistik")
        .replace("=14", "=15")
    )
    (tmp_path / "a.cfg").write_text(text)
    output = run("analyze", tmp_path / "a.cfg", fails=True)
    assert re.search(r"3 faults:\n.*:6: .*batch_normalize\?\n.*:28: .*logistic\?\n.*:30: .*need filters=14", output)
    (tmp_path / "a.cfg").write_text(
        TINY_CFG.replace("maxpool", "maxpol").replace("=16", "=l6").replace("anchors=", "anchors ")
    )
    assert re.findall(r"a.cfg:(\d+)", run("analyze", tmp_path / "a.cfg", fails=True)) == ["32", "13", "19", "30"]


def test_shipped_and_stock_files_have_no_faults(run, shared):
    for path in [*ROOT.glob("configs/*.cfg"), *ROOT.glob("configs/*.flags"), *shared.glob("darknet/*/*.cfg")]:
        assert "no faults" in run("analyze", path)


def test_the_reference_page_is_current(run):
    assert (ROOT / "docs/reference.md").read_text() == run("reference"), (
        "Run: yolotf configure reference > docs/reference.md"
    )


def test_options_are_read_from_signatures_and_docstrings_and_components_are_injected(run):
    @register("tool")
    class Inner:
        def __init__(self, size: int, tags: list[str] = (), extra=None, copy=1):
            """Holds things.

            :param size: How large it is.
            """
            self.values = size, tags, extra, copy

    @register
    class Chain(Schedule):
        """Two in turn."""

        def __init__(self, parts: list[Schedule], first: Schedule = "CosineDecay"):
            self.parts, self.first = parts, first

    assert create("inner", size="3", tags=[7], extra={"a": [1]}, copy=0.5).values == (3, ["7"], {"a": [1]}, 0.5)
    assert re.search(r"size +How large it is. \(whole number; required\)", run("help", "Inner"))
    assert run("list", "--category", "tool").split() == ["tool", "Inner"]
    chain = create({"type": "Chain", "parts": ["LinearWarmup", {"type": "PiecewiseDecay", "milestones": [3]}]})
    assert [type(each).__name__ for each in (*chain.parts, chain.first)] == [
        "LinearWarmup",
        "PiecewiseDecay",
        "CosineDecay",
    ]
    with pytest.raises(YoloError, match=r"(?s)2 faults.*Did you mean Inner.tags.*size is required"):
        create("Inner", tag=[])
    with pytest.raises(YoloError, match="already registered as SGD"):
        register("optimizer", name="sgd")(Inner)


@pytest.mark.parametrize(
    "value", ["12", " a, b ", "'", "null", 1e-30, [1, "2", [3]], {"a.b": None}, None, ""], ids=repr
)
def test_any_option_survives_settings_flags(tmp_path, value):
    register("schedule", name="Odd")(lambda step, thing, words="": 1)
    options = {"type": "Odd", "thing": [value], "words": str(value)} | ({} if value is None else {"thing": value})
    settings = TrainSettings(data="a", run_dir="b", schedule=[options])
    (tmp_path / "a.flags").write_text(format_flagfile(settings))
    assert parse_flags(TrainSettings, [f"--flagfile={tmp_path / 'a.flags'}"]) == settings


def first_batch(records, extra, rows=None):
    chosen = plan(records, steps=10, batch_size=8, image_size=(64, 64), cache=False, augment={"extra": extra})
    batches = augmented_batches(chosen, lambda boxes, _: boxes, 0, Rows.covering(8, rows))
    return tf.nest.map_structure(np.asarray, next(iter(batches)))


def test_augmentations_act_at_each_stage_and_a_tensorflow_op_is_one(shapes_records, run):
    register("augmentation", name="Contrast")(tf.image.stateless_random_contrast)
    assert re.search(r"lower +float. +Lower bound", run("help", "Contrast"))
    images, boxes = first_batch(shapes_records, [])
    extra = [{"type": "VerticalFlip", "share": 1}, {"type": "Greyscale", "share": 1}]
    changed, flipped = first_batch(shapes_records, extra)
    assert np.abs(changed[:, ::-1] - (images @ [0.299, 0.587, 0.114])[..., None]).mean() < 2
    np.testing.assert_allclose(flipped.boxes[:, [3, 1]], 1 - boxes.boxes[:, [1, 3]], atol=1e-6)

    extra = [
        {"type": "Zoom", "least": 2, "most": 3},
        "Noise",
        "VerticalFlip",
        {"type": "Contrast", "lower": 0.5, "upper": 1},
    ]
    (whole, zoomed), (half, _) = (first_batch(shapes_records, extra, rows) for rows in (None, range(4, 8)))
    np.testing.assert_array_equal(whole[4:], half)
    assert np.ptp(zoomed.boxes[:, ::2], axis=1).mean() > 1.3 * np.ptp(boxes.boxes[:, ::2], axis=1).mean()


def test_an_augmentation_that_returns_floats_or_cannot_repeat_is_named(shapes_records, caplog):
    register("augmentation", name="Floats")(lambda images: images / 255)
    with pytest.raises(YoloError, match=r"should return uint8 \(8, 64, 64, 3\)"):
        first_batch(shapes_records, "Floats")
    register("augmentation")(tf.image.random_brightness)
    first_batch(shapes_records, {"type": "random_brightness", "max_delta": 0.2})
    assert "random_brightness uses TensorFlow's own random state" in caplog.text


def test_an_optimiser_and_a_loss_of_ones_own(shapes_records, tiny_flags):
    @register("optimizer")
    def signs(variable, gradient, rate):
        variable.assign_sub(rate * tf.sign(gradient))

    @register("loss")
    def scaled(logits, targets, network, base: Loss, factor=1.0):
        return factor * base(logits, targets, network)

    options = {"model": tiny_flags[1].partition("=")[2], "steps": 1, "optimizer": "signs", "schedule": []}
    with pytest.raises(YoloError, match="Give --learning_rate"):
        take_steps(shapes_records, **options)
    (plain, *_), (tripled, arrays, *_) = (
        take_steps(shapes_records, learning_rate=0.25, loss=loss, **options)
        for loss in ("ModernLoss", {"type": "scaled", "base": "ModernLoss", "factor": 3})
    )
    assert tripled == pytest.approx(3 * plain)
    assert set(np.abs(arrays["layer_0/bias"])) == {0.25}


PLUGIN = """
import tensorflow as tf
from yolo.config import register

@register("augmentation")
def blackout(images, level: int = 0):
    return tf.zeros_like(images) + tf.cast(level, tf.uint8)

@register("schedule")
class Halt:
    def __init__(self, after: int):
        self.after = after

    def __call__(self, step):
        return float(step <= self.after)
"""


def test_a_run_with_an_outside_augmentation_and_schedule_repeats_from_its_settings(tiny_flags, tmp_path):
    (tmp_path / "my parts.py").write_text(PLUGIN)
    (tmp_path / "run.yaml").write_text(
        "steps: 6\nsave_every_steps: 3\nschedule: [!Halt {after: 3}]\naugment: {extra: blackout}"
    )
    flags = [*tiny_flags, "--config=run.yaml", "--run_dir=run"]
    assert "Your own need --plugins" in run_command("train", *flags, cwd=tmp_path, status=1).stderr
    result = run_command("train", *flags, "--plugins=my parts.py", cwd=tmp_path)
    assert "Halt(after=3)" in result.stdout
    assert re.fullmatch("(warning: the loss .*\n)?", result.stderr)
    third, sixth = (tf.train.load_checkpoint(str(tmp_path / f"run/backup/model.ckpt-{n}")).get_tensor for n in (3, 6))
    assert third("training/raw/layer_0/bias").any()
    np.testing.assert_array_equal(third("training/raw/layer_0/bias"), sixth("training/raw/layer_0/bias"))
    assert not sixth("training/mean/layer_0/kernel").any()  # It saw only black.

    plugins = f"--plugins={tmp_path / 'my parts.py'}"
    again = train_here(f"--flagfile={tmp_path / 'run/settings.flags'}", f"--run_dir={tmp_path / 'again'}", plugins)
    assert again.weights(6).read_bytes() == (tmp_path / "run/binaries/model-6.weights").read_bytes()
    with pytest.raises(YoloError, match=r"--schedule.0.after was 3 and is now 4"):
        train_here(f"--flagfile={again.settings}", "--schedule.after=4", plugins)


def test_a_plugin_that_fails_is_named_with_its_line(run, tmp_path):
    (tmp_path / "faulty.py").write_text("x = 1\nx.y\n")
    (tmp_path / "json.py").write_text("")
    assert "faulty.py:2: AttributeError" in run("list", f"--plugins={tmp_path / 'faulty.py'}", fails=True)
    assert "already has a module called json" in run("list", f"--plugins={tmp_path / 'json.py'}", fails=True)
    assert "No module named 'absent'" in run("list", "--plugins=absent", fails=True)


def test_an_annotation_may_name_what_only_a_type_checker_imports(tmp_path):
    source = "from yolo.config import register\n@register('schedule')\ndef flat(step: Absent, level: float = 1.0): ..."
    (tmp_path / "deferred.py").write_text(source)
    flags = ["--data=d", "--run_dir=r", f"--plugins={tmp_path / 'deferred.py'}", "--schedule=flat"]
    assert "--schedule.0.level=0.5" in format_flagfile(parse_flags(TrainSettings, [*flags, "--schedule.level=0.5"]))
