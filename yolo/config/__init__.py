"""Typed settings and components, and the flags, YAML and help derived from them. No TensorFlow."""

from yolo.config.registry import register
from yolo.config.resolving import create
from yolo.config.tree import merge_config
from yolo.config.yaml_files import dump_config, load_config

__all__ = ["create", "dump_config", "load_config", "merge_config", "register"]
