import re

import pytest
from lxml import html
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import SCRATCH, make_records, read_json, run_command, train_here, write_sample
from yolo.config.settings import EvaluateSettings
from yolo.inference.evaluation import evaluate_model
from yolo.runs.folder import RunFolder


def scalars(run, tag):
    return [(event.step, event.value) for event in EventAccumulator(str(run.path)).Reload().Scalars(tag)]


def test_tensorboard_reads_the_curves(trained):
    run = RunFolder(trained[0])
    assert scalars(run, "validation/ap50") == [(row["step"], pytest.approx(row["ap50"])) for row in run.metrics()]
    assert [step for step, _ in scalars(run, "train/loss")] == list(range(10, 401, 10))
    assert max(rate for _, rate in scalars(run, "train/learning_rate")) == pytest.approx(0.01)


def test_tensorboard_forgets_steps_that_are_taken_again(tiny_flags, tmp_path):
    run = train_here(*tiny_flags, f"--run_dir={tmp_path}", "--steps=30", "--save_every_steps=10")
    (run.backup / "model.ckpt-30.index").unlink()
    train_here(f"--flagfile={run.settings}")
    assert [step for step, _ in scalars(run, "train/loss")] == [10, 20, 30]


def test_the_report_stands_alone_and_agrees_with_evaluate(trained, shapes_records):
    run = RunFolder(trained[0])
    page, scores = html.parse(str(run.report)), evaluate_model(EvaluateSettings(model=run.path, data=shapes_records))
    assert all(address.startswith("data:") for address in page.xpath("//@href | //@src"))
    assert {"Loss", "AP50 on val", "Learning rate", "Precision"} <= set(page.xpath("//figcaption/text()"))
    assert f"F1 is best above a score of {scores['best_f1']['threshold']:.3g}" in page.getroot().text_content()
    for name, figures in scores["per_class"].items():
        counts = page.xpath(f"//table[@class='shaded']/tr[th[1]='{name}']/td/text()")
        assert sum(map(int, counts)) == figures["truths"]
    assert len(page.xpath("//div[@class='pair']/svg/image")) == 2 * len(read_json(run.findings)["worst"]) > 0


def test_names_stay_text_and_many_classes_fit(tiny_flags, tmp_path):
    for number in range(30):
        write_sample(tmp_path / "data", f"<i>{number}", [(f"&lt;b&gt;{number}&lt;/b&gt;", 11, 21, 50, 60)])
    records = make_records(tmp_path / "data", tmp_path / "records", val_share=0)
    page = html.parse(
        str(train_here(*tiny_flags, f"--data={records}", f"--run_dir={tmp_path / 'run'}", "--steps=2").report)
    )
    assert page.xpath("//b | //i") == []
    assert all(text in page.getroot().text_content() for text in ("<b>7</b>", "(other classes)"))


def test_two_devices_run_the_faster_cpu_kernels_and_a_profile_finds_them(shapes_records, tmp_path):
    flags = [f"--data={shapes_records}", f"--run_dir={tmp_path}", SCRATCH, "--image_size=256x224", "--optimizer=sgd"]
    output = run_command("train", *flags, "--steps=6", "--cpu_devices=2", "--profile").stdout
    for title in ("batch norm and activation", "24 convolutional"):
        assert re.search(rf"(?m)^ +{title}.* \d+\.\d\d +\d+\.\d\d +[\d.]+%$", output), output


def test_a_profile_times_each_stage_and_layer(tiny_flags, tmp_path):
    result = run_command("train", *tiny_flags, f"--run_dir={tmp_path}", "--steps=40", "--profile", "--nocache")
    for title in ("decode", "resize", "mosaic", "colour", "boxes", "0 convolutional", "2 maxpool", "loss", "optimiser"):
        assert re.search(rf"(?m)^ +{title}.* \d+\.\d\d +[\d.]+%$", result.stdout), title
    assert list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))
    assert RunFolder(tmp_path).checkpoint_steps() == [40]
