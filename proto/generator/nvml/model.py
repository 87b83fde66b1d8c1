"""Joins nvml.h with its annotations. Unlike the driver's, NVML's revisions of a function often
differ in their structs, so each symbol is a call of its own unless it is listed as `older`."""

import re
from dataclasses import dataclass
from pathlib import Path

from .. import GeneratorError
from ..annotations import Annotations, Note
from ..headers import (
    CType,
    Headers,
    Number,
    Pointer,
    Record,
    Variable,
    alias_names,
    identity,
    resolve,
)
from ..model import Api, Call, Output, Scope
from ..shapes import Field, Layout, Shape, Value, block

CALL_KEYS = {"class", "in", "out", "inout", "hand", "via", "older", "before_init"}
VERSIONED = re.compile(r"nvml(\w+)_v(\d+)_t")


class Device(Value):
    """On the wire, a device is its index among the tenant's."""

    proto_type = "uint32"

    def to_wire(self, place: str) -> str:
        return f"vgpu_pack_nvml_device(coder, {place})"

    def from_wire(self, wire: str, place: str) -> str:
        return f"{place} = vgpu_unpack_nvml_device(coder, {wire});"


@dataclass
class Written(Shape):
    """Text in the caller's buffer, of which no byte after the terminator is touched."""

    capacity: str

    def fields(self, name: str) -> list[Field]:
        return [Field(name, "string")]

    def pack(self, place: str, message: str, name: str) -> list[str]:
        return [f"{message}->{name} = {place};"]

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        text = f"{message}->{name}"
        fits = f"vgpu_coder_expect(coder, strlen({text}) < {self.capacity})"
        return block(f"if ({fits})", [f"strcpy({place}, {text});"])


def version_of(ctype: CType) -> str | None:
    """For a pointer to a struct that starts with its own size and revision, C for that word.
    It is not sent: the stub checks it and the worker sets it, so no client sizes a host's write."""
    pointer = resolve(ctype)
    record = resolve(pointer.target) if isinstance(pointer, Pointer) else None
    if not isinstance(record, Record) or [m.name for m in record.members[:1]] != ["version"]:
        return None
    found = VERSIONED.fullmatch(record.names[0])
    if not found:
        raise GeneratorError(f"{record.names[0]} has a version, but its name does not say which")
    return f"NVML_STRUCT_VERSION({found[1]}, {found[2]})"


class Nvml(Api):
    package, service, title, c_header = "nvml", "Nvml", "NVML", "proto/monitor.h"

    def __init__(self, headers: Headers, annotations: Path) -> None:
        # This uncovers the older forms.
        self.symbols = sorted(set(headers.read(["nvml.h"], ["NVML_NO_UNVERSIONED_FUNC_DEFS"])))
        super().__init__(headers, Annotations(annotations, CALL_KEYS, usual_class="waited"))
        self.served = {
            symbol: call
            for call in self.calls.values()
            for symbol in [call.name, *call.note.words("older")]
        }
        others = {*self.symbols, *self.annotations.undeclared} - self.served.keys()
        others -= set(self.annotations.adapted_by_hand)
        pattern = self.annotations.setters
        self.setters = sorted(name for name in others if pattern and re.search(pattern, name))
        self.unserved = sorted(others - set(self.setters))

    def _parameters(self, note: Note, symbol: str) -> list[Variable]:
        if symbol not in self.symbols:
            raise note.error(f"nvml.h declares no {symbol}; check its spelling")
        return self.headers.functions[symbol]

    def _call(self, note: Note) -> Call:
        call = Call(note.subject, note, note.subject, self._parameters(note, note.subject))
        if self.annotations.setters and re.search(self.annotations.setters, call.name):
            raise note.error("it changes the device, which no tenant may; only queries are served")
        if note.text("class") not in ("local", "waited"):
            raise note.error("an NVML call is local or waited")
        signature = [identity(variable.ctype) for variable in call.parameters]
        for older in note.words("older"):
            if [identity(v.ctype) for v in self._parameters(note, older)] != signature:
                raise note.error(f"{older} has other parameters; give it a line with `via`")
        if call.has_method:
            note.check_names({variable.name for variable in call.parameters})
            call.sent = call.parameters
            for variable in call.sent:
                self._add_parameter(call, variable)
        return call

    def _output(self, scope: Scope, variable: Variable, length: str | None, read: bool) -> Output:
        if resolve(self._target(scope, variable)) != Number("char"):
            return super()._output(scope, variable, length, read)
        if not length or read:
            raise scope.note.error(
                f'{variable.name} is text; write out = "{variable.name}[LENGTH]"'
            )
        return Output(variable.name, Written(f"{variable.name}_capacity"), length, False)

    def _value(self, scope: Scope, name: str, ctype: CType) -> Value:
        if "nvmlDevice_t" in alias_names(ctype):
            return Device()
        return super()._value(scope, name, ctype)

    def _is_plain_pointer(self, ctype: CType) -> bool:
        return super()._is_plain_pointer(ctype) and "nvmlDevice_t" not in alias_names(ctype)

    @staticmethod
    def _is_sent(layout: Layout, note: Note, record: Record, member: Variable) -> bool:
        """A member called `reserved` means something here: it is the driver's memory."""
        if layout.cases is not None:
            return member.name in layout.cases.values()
        return member.name != "version" or member is not record.members[0]
