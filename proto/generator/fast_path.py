"""Emits straight-line coders (codec/wire/fast_path.h) for posted calls and `hot` ones."""

from dataclasses import dataclass

from . import ctext, names
from .model import Model
from .schema import ENTRY, SCOPE
from .shapes import block

NUMBERS = {
    "uint64": "uint64_t",
    "int64": "int64_t",
    "uint32": "uint32_t",
    "int32": "int32_t",
    "bool": "bool",
}
VARINT, DELIMITED, FIXED32 = 0, 2, 5


@dataclass
class Member:
    name: str
    kind: str
    number: int
    repeated: bool

    @property
    def is_message(self) -> bool:
        return self.kind[0].isupper()

    @property
    def tag(self) -> int:
        wire = VARINT if self.kind in NUMBERS else FIXED32 if self.kind == "float" else DELIMITED
        return self.number << 3 | wire


Messages = dict[str, list[Member]]


def _read(schema: str) -> Messages:
    messages: Messages = {}
    for message, body in SCOPE.findall(schema):
        entries = [(entry.split(), int(number)) for entry, number in ENTRY.findall(body)]
        messages[message] = [
            Member(words[-1], words[-2], number, len(words) > 2)
            for words, number in entries
            if len(words) > 1
        ]
    return messages


def _is_plain(messages: Messages, message: str) -> bool:
    """Strings and arrays of numbers are left to protobuf-c."""
    return all(
        _is_plain(messages, member.kind)
        if member.is_message
        else not member.repeated and member.kind in (*NUMBERS, "bytes", "float")
        for member in messages[message]
    )


def _for_each(member: Member, body: list[str]) -> list[str]:
    """Runs `body` with `item` as each of the member's messages."""
    name = member.name
    if member.repeated:
        head, item = f"for (size_t i = 0; i < it->n_{name}; i++)", f"it->{name}[i]"
    else:
        head, item = f"if (it->{name})", f"it->{name}"
    return block(head, [f"const void *item = {item};", *body])


def _bound(member: Member) -> list[str]:
    if member.is_message:
        return _for_each(member, [f"size += VGPU_FIELD_BYTES_MAX + bound_{member.kind}(item);"])
    more = f" + it->{member.name}.len" if member.kind == "bytes" else ""
    return [f"size += VGPU_FIELD_BYTES_MAX{more};"]


def _put(member: Member) -> list[str]:
    value = f"it->{member.name}"
    if member.is_message:
        opening = f"at = vgpu_put_open(at, {member.tag});"
        return _for_each(
            member, [opening, f"at = vgpu_put_close(at, put_{member.kind}(at, item));"]
        )
    if member.kind in NUMBERS:
        return [f"at = vgpu_put_field(at, {member.tag}, ({NUMBERS[member.kind]}){value});"]
    return [f"at = vgpu_put_{member.kind}(at, {member.tag}, {value});"]


def _get(member: Member) -> list[str]:
    place, is_next = f"it->{member.name}", f"vgpu_get_tag(reader, {member.tag})"
    if member.kind in NUMBERS:
        return [
            f"if ({is_next})",
            f"    {place} = ({NUMBERS[member.kind]})vgpu_get_number(reader);",
        ]
    if not member.is_message:
        return [f"if ({is_next})", f"    {place} = vgpu_get_{member.kind}(reader);"]
    count = f"it->n_{member.name}"
    nested = [
        "struct vgpu_reader part = vgpu_get_part(reader, vgpu_get_number(reader));",
        f"{place}{'[i]' if member.repeated else ''} = get_{member.kind}(&part);",
        "if (!vgpu_get_done(&part))",
        "    vgpu_get_break(reader);",
    ]
    if not member.repeated:
        return block(f"if ({is_next})", nested)
    return [
        f"{count} = vgpu_get_count(*reader, {member.tag});",
        f"{place} = {count} ? vgpu_get_room(reader, {count} * sizeof(void *)) : NULL;",
        *block(f"for (size_t i = 0; i < {count} && {is_next}; i++)", nested),
    ]


def _coders(messages: Messages, message: str, done: set[str]) -> list[str]:
    """Its three functions, after those of the messages that it holds."""
    if message in done:
        return []
    done.add(message)
    members, c_type = messages[message], names.c_type(message)
    inner = [line for m in members if m.is_message for line in _coders(messages, m.kind, done)]
    cast = [f"const {c_type} *it = message;", "(void)it;"]
    bound = [*cast, "size_t size = 0;", *(x for m in members for x in _bound(m)), "return size;"]
    put = [*cast, *(line for m in members for line in _put(m)), "return at;"]
    get = [
        f"{c_type} *it = vgpu_get_room(reader, sizeof *it);",
        "if (!it)",
        "    return NULL;",
        f"*it = ({c_type}){names.c_initializer(message)};",
        *(line for m in members for line in _get(m)),
        "return it;",
    ]
    return [
        *inner,
        *ctext.function(f"static size_t bound_{message}(const void *message)", bound),
        *ctext.function(f"static uint8_t *put_{message}(uint8_t *at, const void *message)", put),
        *ctext.function(f"static void *get_{message}(struct vgpu_reader *reader)", get),
    ]


def emit(model: Model, schema: str) -> dict[str, str]:
    messages = _read(schema)
    chosen = {"0": "Status"}
    for call in model.methods:
        is_hot = call.note.text("class") == "posted" or call.note.flag("hot")
        if is_hot and _is_plain(messages, call.request):
            chosen[names.c_method(call.name)] = call.request
    done: set[str] = set()
    lines = [line for message in chosen.values() for line in _coders(messages, message, done)]
    lines.append("const struct vgpu_fast_path vgpu_fast_path_coders[] = {")
    lines += [
        f"    [{row}] = {{&{names.c_descriptor(m)}, bound_{m}, put_{m}, get_{m}}},"
        for row, m in chosen.items()
    ]
    lines += ["};", "const size_t vgpu_fast_path_count = VGPU_COUNT(vgpu_fast_path_coders);"]
    return {
        "cuda_fast_path.c": ctext.source(['"codec/wire/fast_path.h"', '"proto/cuda.pb-c.h"'], lines)
    }
