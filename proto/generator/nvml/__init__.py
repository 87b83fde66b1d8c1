"""Turns nvml.h and proto/nvml.toml into NVML's schema, stub, worker and page of coverage."""
