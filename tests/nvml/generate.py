"""Writes both ends of the test of every query that is passed to the host's NVML as it is.

answers.c is that part of the stand-in: each output is a hash of the function's name and its inputs.
questions.c asks the stand-in directly and through vgpu, and compares every byte. The annotations
only say which queries those are. What their pointers mean is judged here, from the header.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from proto.generator import ctext
from proto.generator.files import PROTO_DIR, write_all
from proto.generator.headers import (
    Array,
    CType,
    Headers,
    Number,
    Pointer,
    Record,
    Variable,
    alias_names,
    resolve,
)
from proto.generator.nvml.model import Nvml

LISTS = {"clocksMHz": "count", "addresses": "pageCount", "timestamps": "pageCount"}
READ_MEMBERS = {"fan", "sensorType"}


def is_device(variable: Variable) -> bool:
    return "nvmlDevice_t" in alias_names(variable.ctype)


def target_of(variable: Variable) -> CType | None:
    return resolve(variable.ctype.target) if isinstance(variable.ctype, Pointer) else None


def members_of(ctype: CType | None) -> list[str]:
    return [member.name for member in ctype.members] if isinstance(ctype, Record) else []


def fill(place: str, ctype: CType) -> Iterator[str]:
    match resolve(ctype):
        case Record(members=members):
            for member in members:
                if member.name not in {"version", *READ_MEMBERS}:
                    yield from fill(f"{place}.{member.name}", member.ctype)
        case Array():
            yield f"for (size_t i = 0; i < sizeof {place} / sizeof *{place}; i++)"
            yield f"    {place}[i] = stir(&state, i);"
        case _:
            yield f"{place} = stir(&state, 0);"


def answer(name: str, parameters: list[Variable]) -> list[str]:
    counts = {LISTS[v.name] for v in parameters if v.name in LISTS}
    checks, work = [f'uint64_t state = seed("{name}");'], []
    for variable in parameters:
        it, target = variable.name, target_of(variable)
        if "version" in members_of(target):
            checks.append(f"if (({it}->version & 0xffffff) != sizeof *{it})")
            checks.append("    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;")
        checks += [f"stir(&state, {it}->{m});" for m in members_of(target) if m in READ_MEMBERS]
        if target is None:
            checks.append(f"stir(&state, {f'{it}->number' if is_device(variable) else it});")
        elif target == Number("char"):
            work.append(f'sprintf({it}, "%x", (unsigned)stir(&state, 0));')
        elif it in counts:
            checks += [f"unsigned room = *{it};", f"*{it} = LIST_LENGTH;"]
            checks += ["if (room < LIST_LENGTH)", "    return NVML_ERROR_INSUFFICIENT_SIZE;"]
        elif it in LISTS:
            work += ["for (int i = 0; i < LIST_LENGTH; i++)", f"    {it}[i] = stir(&state, 0);"]
        else:
            work += fill(f"(*{it})", target)
    head = f"nvmlReturn_t {name}({ctext.declare(parameters)})"
    return ctext.function(head, [*checks, *work, "return NVML_SUCCESS;"])


def question(name: str, parameters: list[Variable]) -> list[str]:
    counts = {LISTS[v.name] for v in parameters if v.name in LISTS}
    members, setup, arguments = [], [], []
    for place, variable in enumerate(parameters):
        it, target = variable.name, target_of(variable)
        if is_device(variable):
            arguments.append(f"side->devices[{place}]")
        elif target is None:
            arguments.append("80" if it == "length" else str(place + 1))
        else:
            members.append(f"{variable.declaration.replace('*', '')}[80];")
            arguments.append(f"out->{it}")
        if it in counts:
            setup.append(f"out->{it}[0] = LIST_LENGTH + 2;")
        if isinstance(target, Record) and "version" in members_of(target):
            setup.append(f"out->{it}->version = {target.names[0].removesuffix('_t')};")
    body = [
        f"struct {{ {' '.join(members)} char end; }} *out = scratch;",
        '_Static_assert(sizeof *out <= SCRATCH_BYTES, "it fits");',
        *setup,
        f'__typeof__({name}) *function = dlsym(side->library, "{name}");',
        f"return function({', '.join(arguments)});",
    ]
    return ctext.function(
        f"static nvmlReturn_t ask_{name}(const struct side *side, void *scratch)", body
    )


def generate(model: Nvml) -> dict[str, str]:
    calls = {call.name: call.parameters for call in model.methods if not call.by_hand("worker")}
    questions = [
        *(line for name, parameters in calls.items() for line in question(name, parameters)),
        "const struct question QUESTIONS[] = {",
        *(f'    {{"{name}", ask_{name}}},' for name in calls),
        "    {0},",
        "};",
    ]
    answers = [line for name, parameters in calls.items() for line in answer(name, parameters)]
    header = '"tests/nvml/stand_in/stand_in.h"'
    return {
        "answers.c": ctext.source(["<stdio.h>", header], answers),
        "questions.c": ctext.source(["<dlfcn.h>", header], questions),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--include", type=Path, required=True, help="the folder of nvml.h")
    parser.add_argument("--compiler", default="cc", help="used as the preprocessor")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the generated C")
    arguments = parser.parse_args()
    headers = Headers([arguments.include], arguments.compiler)
    write_all(arguments.out, generate(Nvml(headers, PROTO_DIR / "nvml.toml")))


if __name__ == "__main__":
    main()
