"""Writes the .proto file. Numbers come from the committed one, and only new names get new ones."""

import re

from . import GeneratorError
from .model import Api, Call, member_slots
from .shapes import Field

HEAD = """\
// Generated from the {title} headers and proto/{package}.toml; see proto/README.md. Do not edit.
// Numbers are never reused or changed.
syntax = "proto3";
package vgpu.{package};
"""
RESULT = Field("result", "int32")
SCOPE = re.compile(r"^(?:message|enum) (\w+) \{$(.*?)^\}", re.MULTILINE | re.DOTALL)
ENTRY = re.compile(r"^  (.+) = (\d+);$", re.MULTILINE)


class Numbers:
    """An entry is known by its type and its name, so that neither can change under a number."""

    def __init__(self, committed: str) -> None:
        self._scopes = {
            scope: {entry: int(number) for entry, number in ENTRY.findall(body)}
            for scope, body in SCOPE.findall(committed)
        }

    def write(self, keyword: str, scope: str, entries: list[str]) -> str:
        numbers = self._scopes.pop(scope, {})
        if lost := numbers.keys() - set(entries):
            raise self._lost(f"{scope}'s `{min(lost)}`")
        first = 0 if keyword == "enum" else 1
        for entry in entries:
            numbers.setdefault(entry, max(numbers.values(), default=first - 1) + 1)
        lines = [
            f"  {entry} = {numbers[entry]};\n" for entry in sorted(numbers, key=numbers.__getitem__)
        ]
        return f"{keyword} {scope} {{\n{''.join(lines)}}}\n"

    def check_all_written(self) -> None:
        if self._scopes:
            raise self._lost(min(self._scopes))

    @staticmethod
    def _lost(what: str) -> GeneratorError:
        return GeneratorError(
            f"{what} would leave the schema, which changes the wire; keep it, or raise the "
            "protocol version and delete it from the .proto file by hand"
        )


def _request_fields(call: Call) -> list[Field]:
    fields = [field for slot in call.inputs for field in slot.fields()]
    for output in call.outputs:
        fields += output.slot().fields() if output.also_read else []
        fields.append(Field(output.null_field(), "bool"))
    return fields + ([Field("new_id", "uint64")] if call.created else [])


def _messages(model: Api) -> dict[str, list[Field]]:
    messages = {"Status": [RESULT]}
    for layout in sorted(model.layouts.values(), key=lambda layout: layout.message):
        slots = member_slots(layout).values()
        messages[layout.message] = [field for slot in slots for field in slot.fields()]
    for call in model.methods:
        messages[call.request] = _request_fields(call)
        messages[call.reply] = [RESULT, *(f for o in call.outputs for f in o.slot().fields())]
    return messages


def write_schema(model: Api, committed: str) -> str:
    numbers = Numbers(committed)
    methods = ["METHOD_NONE", *(f"METHOD_{call.name}" for call in model.methods)]
    rpcs = [f"  rpc {c.name}({c.request}) returns ({c.reply});\n" for c in model.methods]
    parts = [
        HEAD.format(title=model.title, package=model.package),
        numbers.write("enum", "Method", methods),
        f"service {model.service} {{\n{''.join(rpcs)}}}\n",
    ]
    for name, fields in _messages(model).items():
        entries = [f"{'repeated ' * f.repeated}{f.proto_type} {f.name}" for f in fields]
        parts.append(numbers.write("message", name, entries))
    numbers.check_all_written()
    return "\n".join(parts)
