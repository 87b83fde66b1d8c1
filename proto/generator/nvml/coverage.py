"""Writes the page that says what each of NVML's symbols does in vgpu."""

import re

from .. import GeneratorError
from ..model import Call
from .model import Nvml

PAGE = """\
# NVML coverage

`libnvidia-ml.so.1` exports all {total} symbols of CUDA 13.5's `nvml.h`, and serves {served}.
[NVML](nvml.md) says what a tenant sees through them. This page is generated from `proto/nvml.toml`.
Names are given without `nvml`.

## Served

| Answer | Symbols |
| --- | --- |
{answers}
## Setters

Each returns `NVML_ERROR_NO_PERMISSION`.

{setters}

## Not served

Each returns `NVML_ERROR_NOT_SUPPORTED`.

| Why | Symbols |
| --- | --- |
{refusals}"""
PASSED = "What the host's NVML says"
NARROWED = "Made on the host, for the tenant"
LOCAL = "Made in the client"


def _listed(symbols: list[str]) -> str:
    return " ".join(f"`{symbol.removeprefix('nvml')}`" for symbol in sorted(symbols))


def _rows(groups: dict[str, list[str]]) -> str:
    return "".join(f"| {label} | {_listed(names)} |\n" for label, names in groups.items() if names)


def _answer(model: Nvml, call: Call) -> str:
    call = model.calls.get(call.note.text("via"), call)
    if not call.has_method:
        return LOCAL
    return NARROWED if call.by_hand("worker") else PASSED


def write_coverage(model: Nvml) -> str:
    answers: dict[str, list[str]] = {PASSED: [], NARROWED: [], LOCAL: []}
    for symbol, call in model.served.items():
        answers[_answer(model, call)].append(symbol)
    answers[LOCAL] += model.annotations.adapted_by_hand
    reasons = model.annotations.unserved
    refusals: dict[str, list[str]] = {reason: [] for reason in reasons.values()}
    for symbol in model.unserved:
        reason = next((why for key, why in reasons.items() if re.search(key, symbol)), None)
        if not reason:
            raise GeneratorError(f"{symbol} has no line under [calls] and no reason in [unserved]")
        refusals[reason].append(symbol)
    return PAGE.format(
        total=len(model.symbols),
        served=sum(map(len, answers.values())),
        answers=_rows(answers),
        setters=_listed(model.setters),
        refusals=_rows(refusals),
    )
