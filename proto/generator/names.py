"""Spellings on the wire and in protoc-c's output."""

import re

# protoc-c renames keywords, and uses `base` itself; `result` is every reply's first field.
TAKEN = {"base", "result", "default", "class", "new", "delete", "signed", "switch", "case", "union"}


def field_name(c_name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", c_name).lower().strip("_")
    return f"{name}_value" if name in TAKEN else name


def message_name(c_name: str) -> str:
    parts = re.split(r"[_.]", c_name.removesuffix("_t"))
    return "".join(p.capitalize() if p.isupper() else p[:1].upper() + p[1:] for p in parts)


def _split_words(message: str) -> str:
    return re.sub(r"(?<=[^A-Z])(?=[A-Z])", "_", message)


def c_type(message: str, package: str = "cuda") -> str:
    return f"Vgpu__{package.title()}__{message}"


def c_initializer(message: str, package: str = "cuda") -> str:
    return f"VGPU__{package.upper()}__{_split_words(message).upper()}__INIT"


def c_descriptor(message: str, package: str = "cuda") -> str:
    return f"vgpu__{package}__{_split_words(message).lower()}__descriptor"


def c_method(call: str, package: str = "cuda") -> str:
    return f"VGPU__{package.upper()}__METHOD__METHOD_{call}"
