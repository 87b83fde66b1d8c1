"""How each kind of C value looks on the wire, and the C statements that move it there and back.

The statements run on either side. They use `coder` (codec/wire/coder.h), whose hooks translate
handles and devices, and which records the first error so that no statement has to return one.
"""

from dataclasses import dataclass, field

from . import names


@dataclass(frozen=True)
class Field:
    name: str
    proto_type: str
    repeated: bool = False


def length_of(spec: str) -> str:
    """C for the count that `length`, `length-1` or `*length` names. A negative one is none."""
    if "-" in spec:
        return f"VGPU_LENGTH((int64_t){spec})"
    return f"({spec[1:]} ? VGPU_LENGTH({spec}) : 0)" if spec[0] == "*" else f"VGPU_LENGTH({spec})"


def block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in body), "}"]


class Shape:
    """`place` is a C lvalue; `message` points at the message that holds the field `name`."""

    def fields(self, name: str) -> list[Field]:
        raise NotImplementedError

    def pack(self, place: str, message: str, name: str) -> list[str]:
        raise NotImplementedError

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        raise NotImplementedError


class Value(Shape):
    """A shape that fills one field, so that it can also be an array's element."""

    proto_type: str

    def to_wire(self, place: str) -> str:
        raise NotImplementedError

    def from_wire(self, wire: str, place: str) -> str:
        raise NotImplementedError

    def fields(self, name: str) -> list[Field]:
        return [Field(name, self.proto_type)]

    def pack(self, place: str, message: str, name: str) -> list[str]:
        return [f"{message}->{name} = {self.to_wire(place)};"]

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        return [self.from_wire(f"{message}->{name}", place)]


@dataclass
class Scalar(Value):
    proto_type: str

    def to_wire(self, place: str) -> str:
        return place

    def from_wire(self, wire: str, place: str) -> str:
        return f"{place} = {wire};"


class Address(Value):
    """A pointer that means the same on both sides."""

    proto_type = "uint64"

    def to_wire(self, place: str) -> str:
        return f"(uintptr_t){place}"

    def from_wire(self, wire: str, place: str) -> str:
        return f"{place} = (void *)(uintptr_t){wire};"


class Device(Value):
    proto_type = "int32"

    def to_wire(self, place: str) -> str:
        return f"vgpu_pack_device(coder, {place})"

    def from_wire(self, wire: str, place: str) -> str:
        return f"{place} = vgpu_unpack_device(coder, {wire});"


@dataclass
class Handle(Value):
    kind: str
    proto_type = "uint64"

    def to_wire(self, place: str) -> str:
        return f"vgpu_pack_handle(coder, {self.kind}, (const void *){place})"

    def from_wire(self, wire: str, place: str) -> str:
        return f"{place} = (__typeof__({place}))vgpu_unpack_handle(coder, {self.kind}, {wire});"


@dataclass
class Layout:
    """A struct or union. A union's `cases` give the member for each value of its selector.
    With a `stand_in`, the members are that type's, and hand-written hooks convert."""

    message: str
    c_type: str
    stand_in: str = ""
    members: dict[str, Shape] = field(default_factory=dict)
    cases: dict[str, str] | None = None


@dataclass
class Nested(Value):
    layout: Layout
    selector: str | None

    def __post_init__(self) -> None:
        self.proto_type = self.layout.message
        self._selector = f", {self.selector}" if self.selector else ""

    def to_wire(self, place: str) -> str:
        return f"vgpu_pack_{self.proto_type}(coder, &{place}{self._selector})"

    def from_wire(self, wire: str, place: str) -> str:
        return f"vgpu_unpack_{self.proto_type}(coder, {wire}, &{place}{self._selector});"


class Refused(Shape):
    """A pointer that can't cross, and so must be null."""

    def fields(self, name: str) -> list[Field]:
        return []

    def pack(self, place: str, message: str, name: str) -> list[str]:
        return block(f"if ({place})", [f'vgpu_coder_refuse(coder, "{name}");'])

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        return []


@dataclass
class Items(Shape):
    """Elements in memory that is already there, of which `count` are sent and `capacity` fit.
    With no element shape they are bytes."""

    element: Value | None
    count: str
    capacity: str

    def fields(self, name: str) -> list[Field]:
        if self.element is None:
            return [Field(name, "bytes")]
        return [Field(name, self.element.proto_type, repeated=True)]

    def received(self, message: str, name: str) -> str:
        return f"{message}->{name}.len" if self.element is None else f"{message}->n_{name}"

    def pack(self, place: str, message: str, name: str) -> list[str]:
        wire, size = f"{message}->{name}", self.received(message, name)
        if self.element is None:
            return [f"{wire} = (ProtobufCBinaryData){{{self.count}, (uint8_t *){place}}};"]
        return [
            f"{wire} = vgpu_coder_alloc(coder, {self.count}, sizeof *{wire});",
            f"{size} = {wire} ? {self.count} : 0;",
            f"for (size_t i = 0; i < {size}; i++)",
            f"    {wire}[i] = {self.element.to_wire(f'{place}[i]')};",
        ]

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        wire, size = f"{message}->{name}", self.received(message, name)
        if self.element is None:
            copy = block(f"if ({size})", [f"memcpy({place}, {wire}.data, {size});"])
        else:
            copy = [
                f"for (size_t i = 0; i < {size}; i++)",
                f"    {self.element.from_wire(f'{wire}[i]', f'{place}[i]')}",
            ]
        return block(f"if (vgpu_coder_expect(coder, {size} <= {self.capacity}))", copy)


class Nullable(Shape):
    """A pointer whose target the receiver allocates. Null stays apart from empty."""

    def target_fields(self, name: str) -> list[Field]:
        raise NotImplementedError

    def pack_target(self, place: str, message: str, name: str) -> list[str]:
        raise NotImplementedError

    def unpack_target(self, place: str, message: str, name: str) -> list[str]:
        raise NotImplementedError

    def fields(self, name: str) -> list[Field]:
        return [*self.target_fields(name), Field(f"{name}_null", "bool")]

    def pack(self, place: str, message: str, name: str) -> list[str]:
        target = self.pack_target(place, message, name)
        return [f"{message}->{name}_null = !{place};", *block(f"if ({place})", target)]

    def unpack(self, place: str, message: str, name: str) -> list[str]:
        target = self.unpack_target(place, message, name)
        return [f"{place} = NULL;", *block(f"if (!{message}->{name}_null)", target)]


class Text(Nullable):
    def target_fields(self, name: str) -> list[Field]:
        return [Field(name, "string")]

    def pack_target(self, place: str, message: str, name: str) -> list[str]:
        return [f"{message}->{name} = (char *){place};"]

    def unpack_target(self, place: str, message: str, name: str) -> list[str]:
        return [f"{place} = {message}->{name};"]


@dataclass
class Reference(Nullable):
    """A pointer to one value."""

    target: Shape

    def target_fields(self, name: str) -> list[Field]:
        return self.target.fields(name)

    def pack_target(self, place: str, message: str, name: str) -> list[str]:
        return self.target.pack(f"(*{place})", message, name)

    def unpack_target(self, place: str, message: str, name: str) -> list[str]:
        return [
            f"VGPU_MUTABLE(*{place}) *made = vgpu_coder_alloc(coder, 1, sizeof *made);",
            *block("if (made)", self.target.unpack("(*made)", message, name)),
            f"{place} = made;",
        ]


@dataclass
class Sequence(Nullable):
    """A pointer to as many elements as `length` says."""

    element: Value | None
    length: str

    def __post_init__(self) -> None:
        self._items = Items(self.element, length_of(self.length), length_of(self.length))

    def target_fields(self, name: str) -> list[Field]:
        return self._items.fields(name)

    def pack_target(self, place: str, message: str, name: str) -> list[str]:
        return self._items.pack(place, message, name)

    def unpack_target(self, place: str, message: str, name: str) -> list[str]:
        size = self._items.received(message, name)
        check = f"vgpu_coder_expect(coder, {size} == {length_of(self.length)});"
        if self.element is None:
            return [check, f"{place} = vgpu_coder_bytes(coder, {message}->{name});"]
        return [
            check,
            f"VGPU_MUTABLE(*{place}) *made = vgpu_coder_alloc(coder, {size}, sizeof *made);",
            *block("if (made)", self._items.unpack("made", message, name)),
            f"{place} = made;",
        ]


@dataclass
class Slot:
    """A shape at a place in C and a field on the wire."""

    shape: Shape
    place: str
    c_name: str

    def fields(self) -> list[Field]:
        return self.shape.fields(names.field_name(self.c_name))

    def pack(self, message: str) -> list[str]:
        return self.shape.pack(self.place, message, names.field_name(self.c_name))

    def unpack(self, message: str) -> list[str]:
        return self.shape.unpack(self.place, message, names.field_name(self.c_name))

    def depth(self) -> int:
        """Unpack in this order, and lengths and selectors are there before what needs them."""
        return shape_depth(self.shape)


def shape_depth(shape: Shape) -> int:
    if isinstance(shape, Reference):
        return shape_depth(shape.target)
    return int(isinstance(shape, Nested | Sequence | Items))
