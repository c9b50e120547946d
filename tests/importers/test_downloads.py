"""The download, against a server on loopback."""

import hashlib
import re
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.helpers import run_command, unused_address
from tests.importers.yolox_graphs import write_yolox
from tests.training.test_plan import plan
from yolo.importers import downloads, pretrained
from yolo.importers.downloads import UnavailableError
from yolo.importers.pretrained import fetch_pretrained, read_pretrained
from yolo.support.errors import YoloError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("YOLOTF_WEIGHTS_DIR", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/yolotf"


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serves a file with the pinned checksum, and lists the paths that are asked for."""
    (tmp_path / "served").mkdir()
    data, paths = write_yolox(tmp_path / "served/yolox_nano.onnx").read_bytes(), []
    monkeypatch.setitem(pretrained.CHECKSUMS, "yolox-nano", hashlib.sha256(data).hexdigest())

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("YOLOTF_WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}")
        yield paths
        server.shutdown()


def test_it_is_downloaded_once_and_again_only_if_the_cached_copy_is_damaged(requests, cache):
    assert read_pretrained("yolox-nano").path == fetch_pretrained("yolox-nano") == cache / "yolox_nano.onnx"
    assert requests == ["/yolox_nano.onnx"]
    (cache / "yolox_nano.onnx").write_bytes(b"cut off")
    assert read_pretrained("yolox-nano").network.classes == 80
    assert len(requests) == 2


def test_the_users_folder_comes_first_and_is_checked_by_structure(requests, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOTF_WEIGHTS_DIR", str(tmp_path))
    own = write_yolox(tmp_path / "yolox_nano.onnx", seed=1)
    assert read_pretrained("yolox-nano").path == own
    write_yolox(own, classes=3)
    with pytest.raises(YoloError, match="does not have COCO's 80 classes"):
        read_pretrained("yolox-nano")
    own.write_text("<!DOCTYPE html>")
    with pytest.raises(YoloError, match=r"yolox_nano\.onnx: this is not an ONNX file"):
        read_pretrained("yolox-nano")
    assert requests == []


def test_a_wrong_checksum_or_a_missing_file_leaves_nothing_in_the_cache(requests, cache, tmp_path):
    write_yolox(tmp_path / "served/yolox_nano.onnx", seed=1)
    with pytest.raises(UnavailableError, match="another checksum"):
        fetch_pretrained("yolox-nano")
    with pytest.raises(UnavailableError, match=r"Fetch https://.*/yolox_s\.onnx .* YOLOTF_WEIGHTS_DIR"):
        fetch_pretrained("yolox-s")
    assert list(cache.iterdir()) == []


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("YOLOTF_WEIGHTS_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(UnavailableError, match="ReadTimeout"):
            fetch_pretrained("yolox-nano")


def test_offline_mode_asks_no_server(requests, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UnavailableError):
        fetch_pretrained("yolox-nano")
    assert requests == []


def test_without_coco_the_default_is_imagenet_but_a_named_model_is_an_error(
    backbone, shapes_records, tmp_path, monkeypatch
):
    monkeypatch.setenv("YOLOTF_WEIGHTS_DIR", str(tmp_path))
    shutil.copy(backbone, tmp_path / "model.safetensors")
    chosen = plan(shapes_records, model=None)
    assert chosen.start.source.path == tmp_path / "model.safetensors"
    assert re.search(r"starts from ImageNet, .* halve .*yolox_nano\.onnx", chosen.fallback)
    with pytest.raises(UnavailableError):
        plan(shapes_records, model="yolox-nano")


def test_with_no_weights_it_starts_from_scratch_says_so_twice_and_resumes_so(shapes_records, tmp_path, monkeypatch):
    flags = [f"--data={shapes_records}", f"--run_dir={tmp_path / 'run'}", "--image_size=96x64"]
    monkeypatch.setenv("HF_ENDPOINT", unused_address())
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    result = run_command("train", *flags, "--steps=2")
    assert len(re.findall(r"starts from scratch, .* halve .*/yolox_nano\.onnx", result.stderr)) == 2
    assert re.search("yolotf-nano.cfg, .* from scratch", result.stdout)
    monkeypatch.setenv("YOLOTF_WEIGHTS_DIR", str(write_yolox(tmp_path / "yolox_nano.onnx").parent))
    assert "already taken all its 2 steps" in run_command("train", *flags).stdout
