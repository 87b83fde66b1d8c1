"""Emits the tables that the stub and the software device both use."""

from . import ctext
from .model import Model


def _error_text(name: str) -> str:
    if name == "CUDA_SUCCESS":
        return "no error"
    return name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()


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
    return {"cuda_errors.inc": ctext.source([], errors), "cuda_procs.inc": ctext.source([], procs)}
