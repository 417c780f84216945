"""The models, and the inputs that every engine gets."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edge import importers
from edge.graph import Array
from edge.importers.interface import Input

DEMO = Path(__file__).parents[1] / "examples/digits/digits.onnx"
TINY = ("ad_int8", "kws_int8", "resnet8_int8", "vww_int8")
SMALL = (*TINY, "resnet8_fp32", "vww_fp32")
TUNED = (*SMALL, "mobilenet_v3_small_fp32", "mobilenet_v2_int8", "mobilenet_v2_fp32", "minilm_s32_fp32",
         "resnet18_int8", "resnet18_fp32")  # fmt: skip
# What files leave open.
SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "ch_ppocr_mobile_v2.0_cls_infer": {"x": (1, 3, 48, 192)},
    "ch_PP-OCRv4_det_infer": {"x": (1, 3, 160, 160)},
    "silero_vad": {"input": (1, 576), "state": (2, 1, 128)},
}
CONSTANTS = {"silero_vad": {"sr": 16000}}
MASKS = {"attention_mask": 1, "token_type_ids": 0}


@dataclass(frozen=True)
class Model:
    path: Path
    group: str  # tuned, wild or unseen
    photograph: Path | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def kind(self) -> str:
        graph = importers.load(self.path, SHAPES.get(self.name), CONSTANTS.get(self.name))
        return "int8" if graph.is_quantized else "fp32"

    @property
    def options(self) -> dict[str, object]:
        return {"shape": SHAPES.get(self.name, {}), "const": CONSTANTS.get(self.name, {})}

    @cached_property
    def inputs(self) -> dict[str, Array]:
        return {each.name: self._input(each) for each in importers.describe(self.path)}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(
            b"".join([self.path.read_bytes(), *map(np.ndarray.tobytes, self.inputs.values())])
        ).hexdigest()

    def _input(self, declared: Input) -> Array:
        """The photograph where it fits, else seeded noise that is mild enough not to saturate a classifier."""
        if declared.name in (constants := CONSTANTS.get(self.name, {})):
            return np.array(constants[declared.name], declared.dtype)
        shape = SHAPES.get(self.name, {}).get(declared.name)
        shape = shape or tuple(n if isinstance(n, int) else 1 for n in declared.shape or ())
        dtype, random = np.dtype(declared.dtype), np.random.default_rng(0)
        if self.photograph and (picture := np.load(self.photograph)).shape == shape:
            if quant := declared.quant:
                picture = np.rint(picture / quant.scale + quant.zero_point).clip(
                    np.iinfo(dtype).min, np.iinfo(dtype).max
                )
            return np.asarray(picture, dtype)
        if dtype.kind == "f":
            return np.asarray(random.standard_normal(shape), dtype)
        if declared.name in MASKS:
            return np.full(shape, MASKS[declared.name], dtype)
        if dtype.itemsize > 2:
            return random.integers(1000, 2000, shape, dtype)  # tokens
        middle = (np.iinfo(dtype).min + np.iinfo(dtype).max + 1) // 2
        return (middle + random.integers(-32, 32, shape)).astype(dtype)


def find(shared: Path | None, folder: Path | None) -> list[Model]:
    """The small ones first. Without any folder there is still the demo's model."""
    photograph = shared / "models/bench/cat_1x3x224x224.npy" if shared else None
    models = [Model(path, "wild", photograph) for path in _files(shared and shared / "models/wild")]
    for path in [*_files(shared and shared / "models/bench"), *_files(folder)] or [DEMO]:
        models.append(Model(path, "tuned" if path.stem in TUNED else "unseen", photograph))
    return sorted(models, key=lambda each: (TUNED.index(each.name) if each.group == "tuned" else len(TUNED), each.name))


def _files(folder: Path | None) -> Iterator[Path]:
    return (path for path in (folder.iterdir() if folder else ()) if path.suffix in (".onnx", ".tflite"))
