"""Small ONNX files with the structure of YOLOX and random weights, as PyTorch's exporter lays them out."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

STRIDES = (8, 16, 32)


class _Builder:
    def __init__(self, depthwise, constant_nodes, seed):
        self.nodes, self.initializers, self.channels = [], [], {}
        self.depthwise, self.constant_nodes, self.random = depthwise, constant_nodes, np.random.default_rng(seed)

    def node(self, op, *inputs, channels=None, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name := f"t{len(self.nodes)}"], **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0] if inputs else None)
        return name

    def constant(self, values, dtype=np.float32):
        tensor = numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.initializers)}")
        if self.constant_nodes:
            return self.node("Identity", self.node("Constant", value=tensor))
        self.initializers.append(tensor)
        return tensor.name

    def linear(self, x, filters, size=1, stride=1, groups=1, gain=1.6, bias=0.0):
        shape = (filters, self.channels[x] // groups, size, size)
        kernel = self.constant(self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape))
        bias = self.constant(self.random.normal(bias, 0.2, filters))
        options = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        return self.node("Conv", x, kernel, bias, channels=filters, **options)

    def conv(self, *arguments, **options):
        x = self.linear(*arguments, **options)
        return self.node("Mul", x, self.node("Sigmoid", x))

    def wide(self, x, filters, stride=1):
        if self.depthwise:
            return self.conv(self.conv(x, self.channels[x], 3, stride, self.channels[x]), filters)
        return self.conv(x, filters, 3, stride)

    def concat(self, *parts):
        return self.node("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def csp(self, x, filters, blocks):
        main, side = self.conv(x, filters // 2), self.conv(x, filters // 2)
        for _ in range(blocks):
            main = self.node("Add", self.wide(self.conv(main, filters // 2, gain=0.8), filters // 2), main)
        return self.conv(self.concat(main, side), filters)

    def every_other(self, x, axis, start):
        return self.node("Slice", x, *(self.constant([value], np.int64) for value in (start, 2**63 - 1, axis, 2)))

    def upsample(self, x):
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, self.constant([]), self.constant([1, 1, 2, 2]), **options)


def write_yolox(path, width=4, depth=1, depthwise=False, classes=80, size_wh=(96, 64), constant_nodes=False, seed=0):
    net = _Builder(depthwise, constant_nodes, seed)
    net.channels["images"] = 3
    corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
    x = net.concat(*(net.every_other(net.every_other("images", 2, row), 3, column) for row, column in corners))
    fine = net.csp(
        net.wide(net.wide(net.conv(x, width, 3, gain=1 / 128), 2 * width, 2), 4 * width, 2), 4 * width, depth
    )
    middle = net.wide(fine, 4 * width, 2)
    x = net.wide(middle, 4 * width, 2)
    pools = [net.node("MaxPool", x, kernel_shape=[size] * 2, pads=[size // 2] * 4) for size in (3, 5, 9)]
    coarse = net.conv(net.concat(x, *pools), 4 * width, gain=1)
    middle = net.conv(net.concat(net.upsample(coarse), middle), 4 * width)
    fine = net.conv(net.concat(net.upsample(middle), fine), 4 * width)
    levels = []
    for x in (fine, middle, coarse):
        of_classes, of_boxes = net.wide(x, 2 * width), net.wide(x, 2 * width)
        scores = [net.linear(of_boxes, 1, gain=0.5), net.linear(of_classes, classes, gain=0.5, bias=-1)]
        joined = net.concat(net.linear(of_boxes, 4, gain=0.2, bias=0.5), *(net.node("Sigmoid", x) for x in scores))
        levels.append(net.node("Reshape", joined, net.constant([1, 5 + classes, -1], np.int64)))
    output = net.node("Transpose", net.node("Concat", *levels, axis=2), perm=[0, 2, 1])
    inputs = [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size_wh[::-1]])]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    graph = helper.make_graph(net.nodes, "yolox", inputs, outputs, net.initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)
    return path


def run_original(path, image):
    """Boxes in pixels and scores for a uint8 RGB image, from ONNX Runtime and YOLOX's own decoding."""
    pixels = image[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    ((rows,),) = onnxruntime.InferenceSession(path).run(None, {"images": pixels})
    height, width, _ = image.shape
    grid = np.array([(x, y, step) for step in STRIDES for y in range(height // step) for x in range(width // step)])
    centres, halves = (rows[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(rows[:, 2:4]) * grid[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves]), rows[:, 4:5] * rows[:, 5:]
