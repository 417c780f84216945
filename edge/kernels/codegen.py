"""TVM turns a kernel into LLVM IR: a plain C function, with nothing of TVM's runtime."""

import re
import threading

import tvm

from edge.kernels.elementwise import dtypes
from edge.kernels.families import FAMILIES
from edge.kernels.frame import Frame
from edge.kernels.function import Function
from edge.kernels.isa import isa_of
from edge.plan.variant import Kernel
from edge.targets import Target

LOCK = threading.Lock()  # TVM's LLVM back end is not reentrant
# Debug records would double the time that LLVM takes, and TVM's own fp16 helpers would hide compiler-rt's.
UNWANTED = re.compile(r"^\s*#dbg_.*\n|,? !dbg !\d+|^!llvm\.dbg\.cu .*\n|^define weak (?s:.*?)^}\n", re.MULTILINE)


def llvm_ir(kernel: Kernel, target: Target, symbol: str) -> str:
    isa = isa_of(target)
    options = {
        "kind": "llvm",
        "mtriple": isa.triple,
        "mcpu": target.cpu,
        "mattr": isa.features(any(dtype.kind == "f" for dtype in dtypes(kernel.node))),
        "vector-width": 8 * max(isa.vector_bytes, 16),
        "opt-level": 0,
    }
    with LOCK:
        f = Function(symbol, isa.pointer_bits)
        FAMILIES[kernel.variant.family].emit(Frame(f, kernel, isa))
        llvm = tvm.target.Target(options)
        functions = tvm.IRModule({symbol: f.finish().with_attr("target", llvm)})
        text = tvm.get_global_func("target.build.llvm")(functions, llvm).inspect_source("ll")
    return UNWANTED.sub("", text)
