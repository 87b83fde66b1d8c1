"""Emits the C that converts each struct and union to its message and back, for both sides."""

from collections.abc import Callable

from . import ctext, names
from .model import Model, member_slots
from .shapes import Layout, Slot


def _heads(layout: Layout) -> tuple[str, str]:
    wire, selector = names.c_type(layout.message), ", int selector" if layout.cases else ""
    coder = "struct vgpu_coder *coder"
    return (
        f"{wire} *vgpu_pack_{layout.message}({coder}, const {layout.c_type} *it{selector})",
        f"void vgpu_unpack_{layout.message}({coder}, const {wire} *wire, {layout.c_type} *it"
        f"{selector})",
    )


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


def _definitions(layout: Layout) -> list[str]:
    pack, unpack = _heads(layout)
    wire = names.c_type(layout.message)
    packing = [
        f"{wire} *wire = vgpu_coder_alloc(coder, 1, sizeof *wire);",
        "if (!wire)",
        "    return NULL;",
        f"*wire = ({wire}){names.c_initializer(layout.message)};",
        *_members(layout, lambda slot: slot.pack("wire")),
        "return wire;",
    ]
    unpacking = [
        "if (!vgpu_coder_expect(coder, wire != NULL))",
        "    return;",
        *_members(layout, lambda slot: slot.unpack("wire")),
    ]
    return ctext.function(pack, packing) + ctext.function(unpack, unpacking)


def emit(model: Model) -> dict[str, str]:
    layouts = model.layouts.values()
    includes = ['"codec/coder.h"', '"proto/cuda.pb-c.h"', '"proto/session.h"']
    return {
        "cuda_coders.h": ctext.header(includes, [f"{h};" for la in layouts for h in _heads(la)]),
        "cuda_coders.c": ctext.source(
            ['"proto/cuda_coders.h"'], [line for la in layouts for line in _definitions(la)]
        ),
    }
