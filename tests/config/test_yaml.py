import random
from pathlib import Path

import pytest

from yolo.config import create, dump_config, load_config, merge_config
from yolo.config.flags import format_flagfile, parse_flags
from yolo.config.settings import TrainSettings
from yolo.support.errors import YoloError

YAML = """\
# The same as FLAGS.
data: my records/set 1
run_dir: 'C:\\runs\\1.10'
lr: 1e-3
image_size: [320, 256]
train_split: 007
val_split: none
gpus: [0, 2]
cache: no
components:
  inner: !SGD {momentum: 0.8}
optimizer:
  type: muon
  fallback: inner
schedule:
  - !LinearWarmup
    steps: 50
  - !PiecewiseDecay {milestones: [100, 200]}
loss: {box_gain: 3}
augment:
  flip: true
  extra: [Noise, !Zoom {most: 1.5}]
"""
FLAGS = [
    "--data=my records/set 1",
    "--run_dir=C:\\runs\\1.10",
    "--learning_rate=0.001",
    "--image_size=320x256",
    "--train_split=007",
    "--val_split=none",
    "--gpus=0,2",
    "--nocache",
    "--optimizer.fallback.momentum=0.8",
    "--optimizer.fallback=sgd",
    "--schedule=LinearWarmup,PiecewiseDecay",
    "--schedule.0.steps=50",
    "--schedule.PiecewiseDecay.milestones=100,200",
    "--loss.box_gain=3",
    "--augment.flip",
    "--augment.extra=[Noise, !Zoom {most: 1.5}]",
]


@pytest.fixture
def file(tmp_path):
    def write(text, name="my run.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def settings_of(path, *flags):
    return parse_flags(TrainSettings, [*flags, f"--config={path}"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_a_flagfile_and_yaml_say_the_same(file, encoding):
    settings = settings_of(file(YAML.replace("\n", "\r\n"), encoding=encoding))
    assert (settings.learning_rate, settings.train_split, settings.data) == (0.001, "007", Path("my records/set 1"))
    assert str(settings.optimizer) == "Muon(fallback=SGD(momentum=0.8))"
    assert parse_flags(TrainSettings, FLAGS) == settings
    for text in ("\n".join(FLAGS), format_flagfile(settings)):
        assert parse_flags(TrainSettings, [f"--flagfile={file(text, 'a.flags')}"]) == settings
    assert settings_of(file(dump_config(settings))) == settings


def test_flags_override_any_nested_option_wherever_they_stand(file):
    flags = ["--optimizer.fallback.nesterov=false", "--schedule.LinearWarmup.start=0.5", "--augment.extra.0.level", "3"]
    settings = settings_of(file(YAML), *flags, "--lr=0.5", "--gpus=null", "--loss.box_gain=4")
    assert settings.optimizer.options["fallback"].options == {"momentum": 0.8, "nesterov": False}
    assert settings.schedule[0].options == {"steps": 50, "start": 0.5}
    assert settings.augment.extra[0].options == {"level": 3}
    assert (settings.learning_rate, settings.gpus, str(settings.loss), settings.augment.flip) == (
        0.5,
        None,
        "TaskAlignedLoss(box_gain=4.0)",
        True,
    )
    same_names = "--optimizer=Muon", "--schedule=LinearWarmup,PiecewiseDecay"
    assert settings_of(file(YAML), *same_names) == settings_of(file(YAML))
    assert settings_of(file(YAML), "--augment.extra=", "--schedule=CosineDecay").augment.extra == ()


def test_tagged_objects_load_build_merge_and_dump(file):
    config = load_config(file(YAML))
    assert (config["lr"], config["cache"], config["schedule"][0]) == (
        0.001,
        "no",
        {"type": "LinearWarmup", "steps": 50},
    )
    assert "- !LinearWarmup\n" in dump_config(config)
    assert load_config(file(dump_config(config), "again.yaml")) == config
    changed = merge_config(config, {"schedule.1.gamma": 0.5, "augment": {"hue": 0}})
    assert config == load_config(file(YAML))
    assert changed["augment"].keys() == {"flip", "extra", "hue"}
    warmup, decay = create(changed["schedule"])
    assert (warmup(25), decay(150), decay(200)) == (0.5, 0.5, 0.25)
    assert create(config["optimizer"], config).fallback.momentum == 0.8


def test_anchors_and_merge_keys_work(file):
    text = "data: a\nrun_dir: b\nschedule:\n- &w !LinearWarmup {steps: 9, start: 0.5}\n- *w\n- {<<: *w, steps: 3}\n"
    assert [each.options["steps"] for each in settings_of(file(text)).schedule] == [9, 9, 3]


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nsteps: 2\nseed: 1", ":5: seed is already set on line 3"),
        ("augment:\n  hue: 0\n  hue: 0.1", ":5: hue is already set on line 4"),
        ("lr: 0.1\nlearning_rate: 0.2", ":3: lr is short for learning_rate"),
        ("hue: 0.1", ":3: unknown setting hue. Did you mean augment.hue"),
        ("augment:\n  steps: 5", ":4: unknown setting augment.steps. Did you mean steps"),
        ("augment: strong", "this is a group"),
        ("steps: true", ":3: steps=true: it should be a valid integer"),
        ("steps: {a: 1}", "steps: this takes a value"),
        ("weights: [a, b]", "weights=a,b: give the path"),
        ('model: "a\\nb"', "one line"),
        ("optimizer: !Adam", "no optimizer 'Adam'. Did you mean AdamW"),
        ("optimizer: !CosineDecay", "CosineDecay is of the category schedule"),
        ("optimizer: [SGD]", "name one optimizer here"),
        ("recipe: darknet\noptimizer: {momentum: 0.5}", "name one optimizer here"),
        ("schedule: PiecewiseDecay", ":3: schedule.0.milestones is required"),
        ("augment.extra: !Zoom {least: 3}", "least should not be above most"),
        ("components: {a: !Muon {fallback: a}}\noptimizer: a", "a contains itself"),
        ("components: {unused: !SGD {momentun: 1}}", "Did you mean components.unused.momentum"),
        ("seed: !!python/object/apply:os.getpid []", "cannot read !!python/object"),
        ("plugins: [this]", "a YAML file never runs code"),
        ("augment:\n\thue: 0", ":4: this is not YAML"),
        ("seed: &a [*a]", "Does an alias contain itself"),
        ("seed: " + "[" * 5000, "nests too deeply"),
        (BOMB, "limit of 32 levels or 10,000 values"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(file, text, message, capsys):
    with pytest.raises(YoloError, match=message):
        settings_of(file(f"data: a\nrun_dir: b\n{text}"))
    assert capsys.readouterr().out == ""


def test_damaged_settings_give_a_result_or_a_message(file):
    pieces = [*"{}[]:,-!&*.=\n '\"", "null", "type", "!SGD ", "1e999", "--", "<<: ", "~/", "\n  ", "0", "é"]
    chance, outcomes = random.Random(0), set()
    for flag, text in [("config", YAML), ("flagfile", "\n".join(FLAGS))] * 200:
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 1, 5, 12]) :]
        try:
            outcomes.add(type(parse_flags(TrainSettings, [f"--{flag}={file(text)}"])))
        except YoloError:
            outcomes.add(YoloError)
    assert outcomes == {TrainSettings, YoloError}
