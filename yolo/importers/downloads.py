"""Finding a published file of weights: in the user's folder, then in the cache, and last at its publisher."""

import logging
import os
from pathlib import Path

from yolo.config.values import HUB_PREFIX
from yolo.darknet.backbone import BACKBONE
from yolo.support.errors import YoloError
from yolo.support.progress import progress

logger = logging.getLogger(__name__)

FOLDER_VARIABLE = "YOLOTF_WEIGHTS_DIR"
MIRROR_VARIABLE = "YOLOTF_WEIGHTS_URL"
BACKBONE_FILE = "model.safetensors"
BACKBONE_REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
TIMEOUT_SECONDS = 4  # For connecting, and for each read.


class UnavailableError(YoloError):
    """A file is not on this machine, and could not be downloaded."""


def in_users_folder(name: str) -> Path | None:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    path = Path(folder).expanduser()
    if path.is_file():
        raise YoloError(f"{FOLDER_VARIABLE}={folder}: this is a file. Name the folder that holds {name}.")
    return path / name if (path / name).is_file() else None


def how_to_fetch(address: str) -> str:
    return f"Fetch {address} on another machine, and set {FOLDER_VARIABLE} to the folder that you put it in."


def find_file(address: str, sha256: str) -> Path:
    """A file in the user's folder may be another export of the same model, so its checksum is not checked."""
    name = address.rpartition("/")[2]
    if own := in_users_folder(name):
        return own
    import pooch

    def download(url: str, output: str, _: object) -> None:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
            raise ConnectionError
        logger.info(f"Downloading {url}, once.")
        with progress(None, 1, name, "B") as bar:
            bar.unit_scale = True
            pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)(url, output, None)

    pooch.get_logger().setLevel(logging.ERROR)
    mirror, cache = os.environ.get(MIRROR_VARIABLE), pooch.os_cache("yolotf")
    try:
        url = f"{mirror.rstrip('/')}/{name}" if mirror else address
        return Path(pooch.retrieve(url, f"sha256:{sha256}", name, cache, downloader=download))
    except (OSError, ValueError) as error:  # The errors of requests are OSErrors; a wrong checksum is a ValueError.
        reason = type(error).__name__ if isinstance(error, OSError) else "what arrived has another checksum"
        raise UnavailableError(f"{name} could not be downloaded ({reason}). {how_to_fetch(address)}") from None


def find_weights(weights: Path | str) -> Path:
    """The local file of --weights. One from the Hugging Face Hub is downloaded once, into that library's cache."""
    if isinstance(weights, Path):
        return weights
    if weights == BACKBONE and (own := in_users_folder(BACKBONE_FILE)):
        return own
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import, and covers hf-xet too.
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, given = weights.removeprefix(HUB_PREFIX).partition("@")
    # The usual backbone is public, so the user's token is not sent for it.
    revision, token = (BACKBONE_REVISION, False) if weights == BACKBONE else (given or None, None)
    try:
        # The cached copy comes first, so that a run resumes from the same bytes, also offline.
        cached = huggingface_hub.try_to_load_from_cache(repository, BACKBONE_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        logger.info(f"Downloading {weights} from the Hugging Face Hub, once.")
        # The download retries for a long time. This asks once, so a machine that is offline finds out at once.
        url = huggingface_hub.hf_hub_url(repository, BACKBONE_FILE, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, token=token, timeout=TIMEOUT_SECONDS)
        return Path(huggingface_hub.hf_hub_download(repository, BACKBONE_FILE, revision=revision, token=token))
    except Exception as error:  # Its failures come from several libraries, with no common class.
        raise UnavailableError(
            f"{weights}: its {BACKBONE_FILE} could not be downloaded ({type(error).__name__}). "
            "Check the name and the connection, or download that file elsewhere and give its path."
        ) from None
