"""The devices that a run trains on."""

import tensorflow as tf

from yolo.errors import YoloError


def make_strategy(cpu_devices: int | None, batch_size: int) -> tuple[tf.distribute.Strategy, bool]:
    """The strategy, and whether it runs on GPUs. Call it before any TensorFlow op."""
    if cpu_devices and cpu_devices > 1:
        logical = [tf.config.LogicalDeviceConfiguration()] * cpu_devices
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    gpus = [] if cpu_devices else tf.config.list_logical_devices("GPU")
    names = [device.name for device in gpus or tf.config.list_logical_devices("CPU")[: cpu_devices or 1]]
    if batch_size % len(names):
        better = batch_size + -batch_size % len(names)
        raise YoloError(f"{len(names)} devices cannot share a batch of {batch_size} evenly. Use --batch_size={better}.")
    if len(names) == 1:
        return tf.distribute.OneDeviceStrategy(names[0]), bool(gpus)
    return tf.distribute.MirroredStrategy(names, None if gpus else tf.distribute.ReductionToOneDevice()), bool(gpus)
