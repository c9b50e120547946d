import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import read_json, train_here
from yolo.runs.folder import RunFolder
from yolo.runs.saver import read_checkpoint
from yolo.support.errors import YoloError
from yolo.training.engine.checkpoints import choose_names


@pytest.fixture(scope="module")
def run(tiny_flags, tmp_path_factory):
    flags = ["--steps=6", "--save_every_steps=1", "--keep=0", "--meta_once", "--save_variables=layer_*,-*/mean"]
    return train_here(*tiny_flags, *flags, f"--run_dir={tmp_path_factory.mktemp('saver')}")


def test_keep_0_keeps_all_and_a_restart_rotates_earlier_saves(run, tiny_flags, tmp_path):
    state = tf.train.get_checkpoint_state(run.backup)
    assert list(state.all_model_checkpoint_paths) == [str(run.checkpoint(step)) for step in range(1, 7)]
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "copy"))
    copy.pin(2)
    train_here(f"--flagfile={copy.settings}", "--keep=2", "--save_variables=")
    assert copy.saved_steps() == copy.checkpoint_steps() == [2, 5, 6]
    assert copy.files_of(1) == []
    many = [*tiny_flags, "--steps=22", f"--run_dir={tmp_path / 'many'}"]
    train_here(*many, "--save_every_steps=1", "--keep=0")
    assert len(train_here(*many).checkpoint_steps()) == 22  # The default does not replace what the run was told.


def test_plain_tensorflow_restores_a_subset_through_the_one_meta_file(run):
    assert [file.name for file in run.backup.glob("*.meta")] == ["model.ckpt.meta"]
    subset = str(run.backup / "subset.ckpt-6")
    names = [name for name, _ in tf.train.list_variables(subset)]
    assert {name.partition("/")[2] for name in names} == {"kernel", "bias", "scale", "variance"}
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(str(run.backup / "model.ckpt.meta"))
        variables = {variable.op.name: variable for variable in v1.global_variables() if variable.op.name in names}
        v1.train.Saver(variables).restore(session, subset)
        found = session.run(variables["layer_0/kernel"])
    np.testing.assert_array_equal(found, read_checkpoint(run.checkpoint(6))["layer_0/kernel"])


def test_one_save_is_kept_for_good_in_each_stretch_of_hours(run, tmp_path):
    longer = train_here(f"--flagfile={run.settings}", f"--run_dir={tmp_path}", "--keep=1", "--keep_every_hours=1e-9")
    assert longer.checkpoint_steps() == read_json(longer.info_file)["pinned_steps"] == [1, 2, 3, 4, 5, 6]
    other = train_here(
        f"--flagfile={run.settings}",
        f"--run_dir={tmp_path / 'b'}",
        "--keep=1",
        "--keep_every_hours=1",
        "--val_split=none",
    )
    assert other.checkpoint_steps() == [6]


def test_a_chosen_step_is_restored_whole(run, tmp_path):
    flags = [f"--flagfile={run.settings}", f"--run_dir={tmp_path}", f"--restore={run.checkpoint(3)}"]
    with pytest.raises(YoloError, match=r"optimiser are not this run's.* --restore_variables"):
        train_here(*flags, "--optimizer=adamw")
    branch = train_here(*flags)
    assert branch.checkpoint_steps() == [4, 5, 6]
    assert branch.weights(6).read_bytes() == run.weights(6).read_bytes()
    with pytest.raises(YoloError, match=r"--restore was not set and is now"):
        train_here(f"--flagfile={run.settings}", f"--restore={run.checkpoint(3)}")


def test_only_chosen_variables_are_restored(run, tmp_path):
    flags = [f"--flagfile={run.settings}", f"--run_dir={tmp_path}", f"--restore={run.checkpoint(6)}", "--steps=1"]
    new = train_here(*flags, "--restore_variables=-layer_3/*", "--freeze_layers=4", "--val_split=none")
    before, after = read_checkpoint(run.checkpoint(6)), read_checkpoint(new.checkpoint(1))
    assert np.array_equal(before["layer_0/kernel"], after["layer_0/kernel"])
    assert not np.array_equal(before["layer_3/kernel"], after["layer_3/kernel"])


def test_patterns():
    names = ["global_step", "layer_1/bias", "layer_1/kernel", "layer_10/bias"]
    assert choose_names("x", ["layer_*", "-*/bias", "layer_10/*"], names) == ["layer_1/kernel", "layer_10/bias"]
    with pytest.raises(YoloError, match="--x: no variable matches 'conv1'"):
        choose_names("x", ["conv1"], names)
