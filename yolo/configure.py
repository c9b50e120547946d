"""`yolotf configure`: the components, their options, templates, and checks of files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from yolo.cli import manual
from yolo.cli.analysis import analyze_settings
from yolo.cli.command import HELP_FLAGS, plain_errors
from yolo.config.flags import checked, read_arguments
from yolo.config.settings import ConfigureSettings
from yolo.darknet.review import analyze_cfg
from yolo.support.errors import YoloError
from yolo.support.files import find_config


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or HELP_FLAGS.intersection(arguments):
        print(manual.format_help(ConfigureSettings, "yolotf configure ACTION"))
        return
    with plain_errors():
        written = read_arguments(ConfigureSettings, arguments)
        settings = checked(ConfigureSettings, written)
        match written.words:
            case ["list"]:
                print(manual.list_components(settings.category))
            case ["help", name]:
                print(manual.describe(name))
            case ["analyze", name] if name.lower().endswith(".cfg"):
                analyze_cfg(find_config(name, ".cfg"))
            case ["analyze", name]:
                analyze_settings(
                    Path(str(find_config(name, ".flags")) if name.endswith(".flags") else name), settings.command
                )
            case ["generate", *names] if names:
                print(manual.template(names, settings.minimal))
            case ["reference"]:
                print(manual.reference())
            case ["stub"]:
                from yolo.cli.stub import api_stub

                print(api_stub())
            case _:
                raise YoloError("write list, help NAME, analyze FILE, generate NAME... or reference. See --help.")


if __name__ == "__main__":
    main()
