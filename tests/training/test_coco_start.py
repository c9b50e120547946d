"""Fine-tuning a YOLOX: what is frozen, how a batch is divided, and what the run hands on."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.helpers import make_records, read_json, run_command, train_here
from tests.training.test_step import take_steps
from yolo.config.settings import FreezeSettings, TrainSettings
from yolo.darknet.layers import Convolution
from yolo.darknet.network import read_network
from yolo.export.exporter import export_model
from yolo.runs.folder import RunFolder
from yolo.runs.saver import read_checkpoint
from yolo.training.planning.plan import plan_run

SHORT = ["--image_size=64x64", "--steps=4", "--save_every_steps=2"]


def test_the_default_run_adapts_what_is_not_frozen_resumes_exactly_and_can_be_upgraded(
    small_yolox, shapes_records, tmp_path
):
    flags = f"--data={shapes_records}", f"--run_dir={tmp_path}", *SHORT
    run = train_here(*flags)
    middle, end = (read_checkpoint(run.checkpoint(step)) for step in (2, 4))
    changed = {name for name in read_network(run.cfg).array_shapes() if (middle[name] != end[name]).any()}
    assert {name.partition("/")[2] for name in changed} == {"kernel", "scale", "bias"}
    assert "layer_0/kernel" not in changed

    weights = run.weights(4).read_bytes()
    for file in run.files_of(4):
        file.unlink()
    assert train_here(*flags).weights(4).read_bytes() == weights

    first, upgrade = (
        plan_run(TrainSettings(data=shapes_records, run_dir="unused", model=model)).settings
        for model in (None, tmp_path)
    )
    assert upgrade.freeze_batch_norm and upgrade.freeze_layers == first.freeze_layers > 0
    assert upgrade.learning_rate == first.learning_rate


@pytest.mark.parametrize("division", [{"subdivisions": 4}, pytest.param({"xla": True}, marks=pytest.mark.slow)])
def test_with_frozen_statistics_it_does_not_matter_how_a_batch_is_divided(small_yolox, shapes_records, division):
    settings = {"model": "yolox-tiny", "steps": 2, "batch_size": 8, "image_size": (64, 64), "optimizer": "sgd"}
    (losses, arrays, *_), (divided_losses, divided, *_) = (
        take_steps(shapes_records, **settings | more) for more in ({}, division)
    )
    np.testing.assert_allclose(divided_losses, losses, rtol=1e-4)
    for name in (name for name in arrays if name.startswith("training/raw/")):
        np.testing.assert_allclose(divided[name], arrays[name], atol=1e-5, err_msg=name)


def test_two_devices_match_one(small_yolox, shapes_records, tmp_path):
    flags = f"--data={shapes_records}", "--model=yolox-tiny", "--optimizer=sgd", *SHORT
    one = train_here(*flags, f"--run_dir={tmp_path / 'one'}")
    run_command("train", *flags, f"--run_dir={tmp_path / 'two'}", "--cpu_devices=2")
    found, expected = (np.fromfile(run.weights(4), "<f4", offset=20) for run in (RunFolder(tmp_path / "two"), one))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_the_real_start_learns_photos_and_its_onnx_file_scores_what_the_run_reported(shared, tmp_path):
    records, run = make_records(shared / "datasets/raccoon", tmp_path / "records"), RunFolder(tmp_path / "run")
    run_command("train", f"--data={records}", f"--run_dir={run.path}", "--steps=150", "--image_size=256x192")
    run_command("freeze", f"--model={run.path}", "--formats=onnx")
    scores = tmp_path / "scores.json"
    run_command("evaluate", f"--model={run.path / 'export/model.onnx'}", f"--data={records}", f"--output={scores}")
    reported = max(row["ap"] for row in run.metrics())
    assert reported > 0.5
    assert read_json(scores)["coco"]["ap"] == pytest.approx(reported, abs=0.002)


def test_int8_leaves_the_stem_and_no_other_layer_in_float32(small_yolox, shapes_records, tmp_path):
    run = train_here(f"--data={shapes_records}", f"--run_dir={tmp_path}", *SHORT)
    export_model(FreezeSettings(model=tmp_path, precision="int8", nms=False, max_ap50_drop=1))
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "export/model_int8.tflite").read_bytes())
    (graph,), codes = model.subgraphs, [code.builtinCode for code in model.operatorCodes]
    kinds = schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D
    types = [graph.tensors[op.inputs[0]].type for op in graph.operators if codes[op.opcodeIndex] in kinds]
    network = read_network(run.cfg)
    in_stem = sum(isinstance(layer, Convolution) for layer in network.layers[: network.stem_layers])
    assert 0 < in_stem < len(types) / 4
    assert types == [schema.TensorType.FLOAT32] * in_stem + [schema.TensorType.INT8] * (len(types) - in_stem)
