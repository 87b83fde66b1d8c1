"""Tells JAX that there is an NVIDIA GPU. JAX imports every module of jax_plugins as it starts.

It skips CUDA, and says nothing, unless it finds one of the driver's device files, such as
/dev/nvidiactl. A client has none, and only root could make one.
"""

import sys


def initialize() -> None:
    # Releases that don't have this function don't look for the files.
    hardware = sys.modules.get("jax._src.hardware_utils")
    if hardware and hasattr(hardware, "has_visible_nvidia_gpu"):
        vars(hardware)["has_visible_nvidia_gpu"] = lambda: True
