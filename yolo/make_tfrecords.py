"""`yolotf make_tfrecords`: VOC XML and images in, TFRecords out."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import RecordsSettings
from yolo.datasets.compiler import compile_records


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf make_tfrecords", RecordsSettings, compile_records, arguments)


if __name__ == "__main__":
    main()
