"""Joins the headers with the annotations: each call's parameters, as shapes."""

import re
from dataclasses import dataclass, field

from . import names, shapes
from .abi import Abi
from .annotations import Annotations, Note
from .headers import (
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
from .shapes import Layout, Shape, Slot, Value

FILLER = re.compile(r"reserved\d*|pad|padding|_internal_padding")


@dataclass
class Output:
    """A pointer through which the callee writes one value, or up to `length` of them."""

    name: str
    shape: Shape
    length: str | None
    also_read: bool

    def slot(self) -> Slot:
        return Slot(self.shape, self.name if self.length else f"(*{self.name})", self.name)

    def null_field(self) -> str:
        return f"{names.field_name(self.name)}_null"


@dataclass
class Call:
    name: str
    note: Note
    symbol: str | None  # the driver's newest form; none for one of vgpu's own methods
    parameters: list[Variable]  # as the header has them
    sent: list[Variable] = field(default_factory=list)  # less `omit`, plus `add`
    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    created: tuple[str, str] | None = None  # the parameter and the kind of its handle

    @property
    def has_method(self) -> bool:
        rides = self.note.text("via") or self.note.text("blocking_form_of")
        return self.note.text("class") != "local" and not rides

    def by_hand(self, side: str) -> bool:
        if side == "stub" and not self.has_method:
            return not self.note.text("blocking_form_of")
        return side in self.note.words("hand") or (side == "worker" and not self.symbol)

    @property
    def request(self) -> str:
        return f"{names.message_name(self.name)}Request"

    @property
    def reply(self) -> str:
        return f"{names.message_name(self.name)}Reply" if self.outputs else "Status"


def _scalar_type(words: str) -> str:
    if words in ("float", "double"):
        return words
    return ("u" if "unsigned" in words else "") + ("int64" if "long" in words else "int32")


def _is_byte(ctype: CType) -> bool:
    return resolve(ctype) in (Number("void"), Number("char"), Number("unsigned char"))


def _record_name(record: Record) -> str | None:
    plain = [name for name in record.names if not re.search(r"_v\d+$", name)]
    return next(iter(plain + record.names), None)


@dataclass
class Scope:
    """Where variables stand: in a parameter list, or in a struct that C reaches by `prefix`."""

    note: Note
    prefix: str = ""
    c_type: str = ""


class Api:
    """What is common to the libraries that vgpu serves."""

    package: str  # of its schema, and the stem of its files in proto/
    service: str
    title: str
    c_header: str  # what its generated C includes

    def __init__(self, headers: Headers, annotations: Annotations) -> None:
        self.headers = headers
        self.annotations = annotations
        self.layouts: dict[str, Layout] = {}  # each after those that it holds
        self.calls = {name: self._call(note) for name, note in annotations.calls.items()}
        self.methods = [call for call in self.calls.values() if call.has_method]

    def _call(self, note: Note) -> Call:
        raise NotImplementedError

    def _add_parameter(self, call: Call, variable: Variable) -> None:
        scope, name = Scope(call.note), variable.name
        use = call.note.pointers.get(name)
        if name == call.note.text("creates"):
            handle = self._value(scope, name, self._target(scope, variable))
            if not isinstance(handle, shapes.Handle):
                raise call.note.error(f"`creates` needs a pointer to a handle, which {name} is not")
            call.created = name, handle.kind
        elif use and use.direction != "in":
            call.outputs.append(self._output(scope, variable, use.length, use.direction == "inout"))
        else:
            call.inputs.append(Slot(self._shape(scope, variable), name, name))

    def _output(self, scope: Scope, variable: Variable, length: str | None, read: bool) -> Output:
        name, target = variable.name, self._target(scope, variable)
        if self._is_plain_pointer(target) and name not in scope.note.words("address"):
            # The callee hands back memory of its own.
            inner = self._pointer(scope, Variable(name, target, ""), length)
            return Output(name, inner, None, read)
        if length:
            capacity = f"{name}_capacity"
            count = f"VGPU_MIN({shapes.length_of(length)}, {capacity})"
            items = shapes.Items(self._element(scope, name, target), count, capacity)
            return Output(name, items, length, read)
        return Output(name, self._value(scope, name, target), None, read)

    def _shape(self, scope: Scope, variable: Variable) -> Shape:
        note, name, ctype = scope.note, variable.name, resolve(variable.ctype)
        if name in note.words("refuse"):
            return shapes.Refused()
        if name in note.pointers:
            length = note.pointers[name].length
            return self._pointer(scope, variable, length and scope.prefix + length)
        if isinstance(ctype, Array):
            count = f"VGPU_COUNT({scope.prefix}{name})"
            return shapes.Items(self._element(scope, name, ctype.element), count, count)
        return self._value(scope, name, variable.ctype)

    def _pointer(self, scope: Scope, variable: Variable, length: str | None) -> Shape:
        target = self._target(scope, variable)
        if length:
            return shapes.Sequence(self._element(scope, variable.name, target), length)
        if resolve(target) == Number("char"):
            return shapes.Text()
        return shapes.Reference(self._value(scope, variable.name, target))

    def _element(self, scope: Scope, name: str, ctype: CType) -> Value | None:
        return None if _is_byte(ctype) else self._value(scope, name, ctype)

    def _value(self, scope: Scope, name: str, ctype: CType) -> Value:
        if kind := self._handle_kind(ctype):
            return shapes.Handle(kind)
        if "CUdevice" in alias_names(ctype):
            return shapes.Device()
        match resolve(ctype):
            case Number(words) if words != "void":
                return shapes.Scalar(_scalar_type(words))
            case Record() as record if record.members:
                return self._nested(scope, name, record)
            case Pointer() if name in scope.note.words("address"):
                return shapes.Address()
        raise scope.note.error(
            f"the pointer {name} is unclassified; list it under in, out or inout (with a [length] "
            "for an array), address, omit or refuse, or list its type under [handles]"
        )

    def _nested(self, scope: Scope, name: str, record: Record) -> Value:
        selector = scope.note.table("select").get(name)
        stand_in = self.annotations.of_type(_record_name(record) or "").text("travels_as")
        if record.is_union and not selector and not stand_in:
            raise scope.note.error(f'the union {name} needs select = {{ {name} = "SELECTOR" }}')
        key = c_type = _record_name(record)
        if not key or not c_type:
            key = f"{scope.note.subject}.{name}"
            c_type = f"__typeof__((({scope.c_type} *)0)->{name})"
        return shapes.Nested(
            self._layout(key, c_type, record), selector and scope.prefix + selector
        )

    def _layout(self, key: str, c_type: str, record: Record) -> Layout:
        if key in self.layouts:
            return self.layouts[key]
        note = self.annotations.of_type(key)
        layout = Layout(names.message_name(key), c_type, note.text("travels_as"))
        if layout.stand_in:
            stand_in = resolve(self.headers.typedefs.get(layout.stand_in, Number("void")))
            if not isinstance(stand_in, Record):
                raise note.error(f"{layout.stand_in} is no struct; declare it in session.h")
            note, record, c_type = (
                self.annotations.of_type(layout.stand_in),
                stand_in,
                layout.stand_in,
            )
        members = [self._as_sent(note, member) for member in record.members]
        note.check_names({member.name or "union" for member in members})
        if record.is_union:
            layout.cases = note.table("cases")
            if not layout.cases:
                raise note.error("a union needs `cases`: the member for each selector value")
        scope = Scope(note, "it->", c_type)
        for member in members:
            if not member.name:
                layout.members[""] = self._anonymous(scope, member)
            elif self._is_sent(layout, note, record, member):
                layout.members[member.name] = self._shape(scope, member)
        self.layouts[key] = layout
        return layout

    @staticmethod
    def _as_sent(note: Note, member: Variable) -> Variable:
        """With `union_as`, one member of an anonymous union stands for all of it."""
        union, name = resolve(member.ctype), note.text("union_as")
        if member.name or not name or not isinstance(union, Record):
            return member
        chosen = next((inner for inner in union.members if inner.name == name), None)
        if not chosen:
            raise note.error(f"its anonymous union has no {name}")
        return chosen

    def _anonymous(self, scope: Scope, member: Variable) -> Shape:
        """C names such a union's members through the struct around it, so it takes that type."""
        record, selector = resolve(member.ctype), scope.note.table("select").get("union")
        if not isinstance(record, Record) or not selector:
            raise scope.note.error('its anonymous union needs select = { union = "SELECTOR" }')
        layout = self._layout(f"{scope.note.subject}.union", scope.c_type, record)
        return shapes.Nested(layout, scope.prefix + selector)

    @staticmethod
    def _is_sent(layout: Layout, note: Note, record: Record, member: Variable) -> bool:
        if layout.cases is not None:
            return member.name in layout.cases.values()
        is_filler = FILLER.fullmatch(member.name) and len(record.members) > 1
        return not is_filler and member.name not in note.words("omit")

    def _handle_kind(self, ctype: CType) -> str | None:
        handles = self.annotations.handles
        return next((handles[name] for name in alias_names(ctype) if name in handles), None)

    def _is_plain_pointer(self, ctype: CType) -> bool:
        return isinstance(resolve(ctype), Pointer) and not self._handle_kind(ctype)

    def _target(self, scope: Scope, variable: Variable) -> CType:
        pointer = resolve(variable.ctype)
        if not isinstance(pointer, Pointer):
            raise scope.note.error(f"{variable.name} is not a pointer")
        return pointer.target


class Model(Api):
    """The driver API."""

    package, service, title, c_header = "cuda", "Driver", "CUDA", "proto/session.h"

    def __init__(self, headers: Headers, abi: Abi, annotations: Annotations) -> None:
        self.abi = abi
        super().__init__(headers, annotations)

    def _call(self, note: Note) -> Call:
        own = note.subject.startswith("vgpu") and note.subject in self.headers.functions
        symbol = None if own else self.abi.newest(note.subject).name
        call = Call(note.subject, note, symbol, self.headers.functions[symbol or note.subject])
        if unknown := note.table("defaults").keys() - {v.name for v in call.parameters}:
            raise note.error(f"it has no {min(unknown)} to give a default")
        if not call.has_method:
            return call
        variables = call.parameters + self.headers.parse_parameters(note.text("add") or "void")
        note.check_names({variable.name for variable in variables})
        call.sent = [v for v in variables if v.name not in note.words("omit")]
        for variable in call.sent:
            self._add_parameter(call, variable)
        if call.sent != call.parameters and note.words("hand") != ["stub", "worker"]:
            raise note.error('`omit` and `add` change its signature, so set hand = "stub worker"')
        if call.outputs and note.text("class") == "posted":
            raise note.error("a posted call can have no outputs; make it waited")
        return call


def member_slots(layout: Layout) -> dict[str, Slot]:
    return {
        name: Slot(shape, f"it->{name}" if name else "(*it)", name or "choice")
        for name, shape in layout.members.items()
    }
