"""Importing the user's own modules, which register components."""

import importlib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from yolo.support.errors import YoloError
from yolo.support.files import require_file
from yolo.support.runtime import tensorflow_prepared


def load_plugins(names: Iterable[str]) -> None:
    """Each is the path of a .py file, or the name of a module that is installed or lies in the current folder."""
    for name in names:
        file = require_file(Path(name).expanduser(), "a Python file").resolve() if name.endswith(".py") else None
        folder = str(file.parent if file else Path.cwd())
        if folder not in sys.path:
            sys.path.append(folder)
        importlib.invalidate_caches()
        try:
            with tensorflow_prepared():
                module = importlib.import_module(file.stem if file else name)
        except Exception as error:  # It is the user's code.
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
            where = f"{frames[0].filename}:{frames[0].lineno}" if frames else f"--plugins={name}"
            raise YoloError(f"{where}: {type(error).__name__}: {error}. Mend the plugin, or its name.") from None
        if file and Path(module.__file__ or "").resolve() != file:
            raise YoloError(f"{name}: Python already has a module called {file.stem}. Rename this file.")
