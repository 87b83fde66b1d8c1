"""Emits the tables that the stub and the software device both use."""

import re

from . import ctext
from .model import Model

# NVIDIA's wording where programs are known to match on it. A host's own driver has the last word.
ERROR_TEXTS = {
    "CUDA_SUCCESS": "no error",
    "CUDA_ERROR_INVALID_VALUE": "invalid argument",
    "CUDA_ERROR_NOT_INITIALIZED": "initialization error",
    "CUDA_ERROR_DEINITIALIZED": "driver shutting down",
    "CUDA_ERROR_NO_DEVICE": "no CUDA-capable device is detected",
    "CUDA_ERROR_INVALID_DEVICE": "invalid device ordinal",
    "CUDA_ERROR_INVALID_IMAGE": "device kernel image is invalid",
    "CUDA_ERROR_INVALID_CONTEXT": "invalid device context",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "no kernel image is available for execution on the device",
    "CUDA_ERROR_INVALID_PTX": "a PTX JIT compilation failed",
    "CUDA_ERROR_INVALID_HANDLE": "invalid resource handle",
    "CUDA_ERROR_NOT_FOUND": "named symbol not found",
    "CUDA_ERROR_NOT_READY": "device not ready",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "an illegal memory access was encountered",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "too many resources requested for launch",
    "CUDA_ERROR_ASSERT": "device-side assert triggered",
    "CUDA_ERROR_LAUNCH_FAILED": "unspecified launch failure",
    "CUDA_ERROR_NOT_PERMITTED": "operation not permitted",
    "CUDA_ERROR_NOT_SUPPORTED": "operation not supported",
    "CUDA_ERROR_UNKNOWN": "unknown error",
}
NO_VALUE = re.compile(r"(?<!_INTEGER)(?<!_FLOAT)_MAX$|_NUM_(OPTIONS|INPUT_TYPES)$|_INVALID$")


def _error_text(name: str) -> str:
    if name in ERROR_TEXTS:
        return ERROR_TEXTS[name]
    return name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()


def _enum_bounds(model: Model) -> list[str]:
    """Enumerators that only count or mark the others are no values."""
    lines = [
        "/* Whether the headers define this value for an enum, and the last one that they do. */",
        "#define VGPU_IN_ENUM(type, value) VGPU_IN_ENUM_##type((type)(value))",
        "#define VGPU_ENUM_LAST(type) VGPU_ENUM_LAST_##type",
    ]
    for name, enumerators in model.headers.enums.items():
        values = [enumerator for enumerator in enumerators if not NO_VALUE.search(enumerator)]
        if name.startswith("CU") and values:
            tests = " || ".join(f"(value) == {value}" for value in values)
            lines.append(f"#define VGPU_IN_ENUM_{name}(value) ({tests})")
            lines.append(f"#define VGPU_ENUM_LAST_{name} {values[-1]}")
    return lines


def emit(model: Model) -> dict[str, str]:
    errors = [f'VGPU_CUDA_ERROR({e}, "{_error_text(e)}")' for e in model.headers.enums["CUresult"]]
    procs = [
        "/* VGPU_CUDA_PROC(name, is the per-thread form, first version, symbol), in that order.",
        " * cuda.h defines some of these symbols as macros, so stringize them or leave it out. */",
        *(
            f'VGPU_CUDA_PROC("{p.function}", {int(p.per_thread)}, {p.version}, {p.symbol})'
            for p in model.abi.procs
        ),
    ]
    return {
        "cuda_enums.h": ctext.header(["<cuda.h>"], _enum_bounds(model)),
        "cuda_errors.inc": ctext.source([], errors),
        "cuda_procs.inc": ctext.source([], procs),
    }
