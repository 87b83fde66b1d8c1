"""Turns the CUDA headers and a short annotation file into vgpu's schema and C code.

headers -> abi (symbols and versions)
        -> annotations -> model (calls, in terms of shapes) -> schema, coders, stub, worker, tables

The package `nvml` does the same for nvml.h, with the same shapes, schema and coders.
"""


class GeneratorError(Exception):
    """Something that a person must fix; the text names the cause and the remedy."""
