"""Emits the C that converts each struct and union to its message and back, for both sides."""

from collections.abc import Callable

from . import ctext, names
from .model import Api, member_slots
from .shapes import Layout, Slot

CODER = "struct vgpu_coder *coder"


def _heads(layout: Layout, package: str) -> list[str]:
    """To pack and to unpack; then, with a stand-in, the hooks that each side defines."""
    name, wire, own = layout.message, names.c_type(layout.message, package), layout.c_type
    value = ("value" if layout.stand_in else "it") + (", int selector" if layout.cases else "")
    heads = [
        f"{wire} *vgpu_pack_{name}({CODER}, const {own} *{value})",
        f"void vgpu_unpack_{name}({CODER}, const {wire} *wire, {own} *{value})",
    ]
    hooks = [
        f"void vgpu_outbound_{name}({CODER}, const {own} *value, {layout.stand_in} *sent)",
        f"void vgpu_inbound_{name}({CODER}, const {layout.stand_in} *sent, {own} *value)",
    ]
    return heads + (hooks if layout.stand_in else [])


def _members(layout: Layout, move: Callable[[Slot], list[str]]) -> list[str]:
    slots = member_slots(layout)
    if layout.cases is None:
        return [line for slot in sorted(slots.values(), key=Slot.depth) for line in move(slot)]
    lines = ["switch (selector) {"]
    for case, member in layout.cases.items():
        body = move(slots[member]) if member else []
        lines += [f"case {case}:", *(f"    {line}" for line in body), "    break;"]
    return [
        *lines,
        "default:",
        f'    vgpu_coder_unknown(coder, "{layout.message}", selector);',
        "}",
    ]


def _definitions(layout: Layout, package: str) -> list[str]:
    pack, unpack, *_ = _heads(layout, package)
    wire = names.c_type(layout.message, package)
    packing = [
        f"{wire} *wire = vgpu_coder_alloc(coder, 1, sizeof *wire);",
        "if (!wire)",
        "    return NULL;",
        f"*wire = ({wire}){names.c_initializer(layout.message, package)};",
        *_members(layout, lambda slot: slot.pack("wire")),
        "return wire;",
    ]
    unpacking = [
        "if (!vgpu_coder_expect(coder, wire != NULL))",
        "    return;",
        *_members(layout, lambda slot: slot.unpack("wire")),
    ]
    if layout.stand_in:
        packing[:0] = [
            f"{layout.stand_in} *it = vgpu_coder_alloc(coder, 1, sizeof *it);",
            "if (!it || coder->error)",
            "    return NULL;",
            f"vgpu_outbound_{layout.message}(coder, value, it);",
        ]
        unpacking.insert(0, f"{layout.stand_in} arrived = {{0}}, *it = &arrived;")
        unpacking += ["if (!coder->error)", f"    vgpu_inbound_{layout.message}(coder, it, value);"]
    return ctext.function(pack, packing) + ctext.function(unpack, unpacking)


def emit(model: Api) -> dict[str, str]:
    layouts, package = model.layouts.values(), model.package
    includes = ['"codec/wire/coder.h"', f'"proto/{package}.pb-c.h"', f'"{model.c_header}"']
    heads = [f"{head};" for layout in layouts for head in _heads(layout, package)]
    bodies = [line for layout in layouts for line in _definitions(layout, package)]
    return {
        f"{package}_coders.h": ctext.header(includes, heads),
        f"{package}_coders.c": ctext.source([f'"proto/{package}_coders.h"'], bodies),
    }
