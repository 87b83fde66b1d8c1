"""Emits the tables that the stub and the software device both use."""

from .. import ctext
from .model import Nvml


def _error_text(name: str) -> str:
    return name.removeprefix("NVML_").removeprefix("ERROR_").replace("_", " ").title()


def emit(model: Nvml) -> dict[str, str]:
    errors = model.headers.enums["nvmlReturn_t"]
    symbols = [f"VGPU_NVML_SYMBOL({name})" for name in model.symbols]
    return {
        "nvml_errors.inc": ctext.source(
            [], [f'VGPU_NVML_ERROR({name}, "{_error_text(name)}")' for name in errors]
        ),
        "nvml_symbols.inc": ctext.source([], symbols),
    }
