"""Writes what run.sh needs into the current folder: MobileNetV2 as ONNX, its labels, and some photographs.

It needs edge's `examples` extra, and downloads 14 MB from the Hugging Face Hub. The weights are Ross Wightman's
(Apache-2.0). The photographs ship with scikit-image, which credits each; all are CC0 or in the public domain.

The layers are written out here only to spare you installing PyTorch. For a model of your own, use torch.onnx.export.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data

WEIGHTS = "timm/mobilenetv2_100.ra_in1k", "model.safetensors"
CLASSES = "microsoft/resnet-50", "config.json"  # which names the classes of ImageNet
STAGES = (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)  # the blocks of each, and the stride of its first


def mobilenet_v2(weights):
    nodes, constants = [], {"zero": np.float32(0), "six": np.float32(6)}

    def add(op, name, inputs, **attributes):
        constants.update({each: weights[each] for each in inputs if each in weights})
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(x, name, norm, stride=1, relu=True):
        channels, depth, side, _ = weights[f"{name}.weight"].shape
        window = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": channels if depth == 1 else 1}
        x = add("Conv", name, [x, f"{name}.weight"], **window)
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        x = add("BatchNormalization", norm, [x, *statistics])
        return add("Clip", f"{norm}.relu6", [x, "zero", "six"]) if relu else x

    x = conv("input", "conv_stem", "bn1", stride=2)
    x = conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1")
    x = conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", relu=False)
    for stage, (blocks, stride) in enumerate(STAGES, 1):
        for number in range(blocks):
            block = f"blocks.{stage}.{number}"
            y = conv(x, f"{block}.conv_pw", f"{block}.bn1")
            y = conv(y, f"{block}.conv_dw", f"{block}.bn2", 1 if number else stride)
            y = conv(y, f"{block}.conv_pwl", f"{block}.bn3", relu=False)
            x = add("Add", block, [x, y]) if number else y
    x = add("GlobalAveragePool", "pool", [conv(x, "conv_head", "bn2")])
    add("Gemm", "logits", [add("Flatten", "features", [x]), "classifier.weight", "classifier.bias"], transB=1)
    graph = helper.make_graph(
        nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def write_photographs():
    """Enough to show the way. For a product, calibrate on a hundred or more pictures from its own camera."""
    Path("calibration").mkdir(exist_ok=True)
    for photograph in (data.astronaut, data.coffee, data.rocket, data.camera, data.grass, data.hubble_deep_field):
        picture = Image.fromarray(photograph())
        picture.save(f"calibration/{photograph.__name__}.jpg")
        ImageOps.mirror(picture).save(f"calibration/{photograph.__name__}_mirrored.jpg")
    Image.fromarray(data.chelsea()).save("cat.jpg")


def main():
    write_photographs()
    try:
        weights, classes = hf_hub_download(*WEIGHTS), hf_hub_download(*CLASSES)
    except Exception as error:  # of the Hub, or of the HTTP library under it
        sys.exit(f"cannot download the model: {error}")
    onnx.save(mobilenet_v2(load_file(weights)), "mobilenet_v2.onnx")
    names = json.loads(Path(classes).read_bytes())["id2label"]
    Path("labels.txt").write_text("".join(f"{names[str(index)]}\n" for index in range(1000)), "utf-8")


if __name__ == "__main__":
    main()
