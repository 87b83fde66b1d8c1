"""Emits the stub's callers. Each one's name shows its cost: vgpu_post_X sends without waiting,
vgpu_wait_X takes a round trip, and vgpu_cached_X takes one unless the answer is known."""

from . import ctext, effects, names
from .annotations import SEND_KEYS
from .model import Call, Model, Output
from .shapes import block, length_of, shape_depth

CALL = "struct vgpu_call *call"
VERBS = {"posted": "post", "waited": "wait", "cached": "cached"}


def caller_name(call: Call) -> str:
    return f"vgpu_{VERBS[call.note.text('class')]}_{call.name}"


def capacities(outputs: list[Output]) -> list[str]:
    return [f"size_t {o.name}_capacity = {length_of(o.length)};" for o in outputs if o.length]


def _head(call: Call) -> str:
    """The stub picks a new handle's id, so its caller takes the id in place of the pointer."""
    created = call.created[0] if call.created else None
    parameters = ["uint64_t new_id" if v.name == created else v.declaration for v in call.sent]
    if call.note.flag("options"):
        parameters.append("struct vgpu_send send")
    return f"CUresult {caller_name(call)}({', '.join([CALL, *parameters])})"


def _begin(call: Call) -> list[str]:
    if call.note.flag("options") and call.symbol and not call.by_hand("stub"):
        raise call.note.error('only a body can pass options; set hand = "stub"')
    lines = [] if call.note.flag("options") else ["struct vgpu_send send = {0};"]
    lines += [f"send.{key} = true;" for key in SEND_KEYS if call.note.flag(key)]
    if condition := call.note.text("posted_if"):
        lines.append(f"send.must_wait |= !({condition});")
    effect = effects.c_name(call)
    lines.append(f"struct vgpu_coder *coder = vgpu_message_begin(call, {effect}, send);")
    if condition := call.note.text("cached_if"):
        lines.append(f"call->message.is_uncacheable = !({condition});")
    return lines


def _pack_request(call: Call) -> list[str]:
    lines = [
        *_begin(call),
        f"{names.c_type(call.request)} request[] = {{{names.c_initializer(call.request)}}};",
        *capacities(call.outputs),
        *(line for slot in call.inputs for line in slot.pack("request")),
    ]
    for output in call.outputs:
        lines.append(f"request->{output.null_field()} = !{output.name};")
        if output.also_read:
            lines += block(f"if ({output.name})", output.slot().pack("request"))
    if condition := call.note.text("requires"):
        lines += [f"if (!({condition}))", "    vgpu_coder_unserved(coder);"]
    if call.note.flag("untracked"):
        lines.append("vgpu_call_host(call)->must_ask = true;")
    if call.created:
        lines.append("request->new_id = new_id;")
    return lines


def _exchange(call: Call) -> list[str]:
    method, kind = names.c_method(call.name), call.note.text("class")
    if kind == "posted":
        is_ahead = call.note.flag("overtakes") or call.note.flag("ahead")
        send = "vgpu_message_overtake" if is_ahead else "vgpu_message_post"
        return [f"return coder->error ? coder->error : {send}(call, {method}, &request->base);"]
    destroyed = call.note.text("destroys") if not call.by_hand("stub") else ""
    lines = [
        "if (coder->error)",
        "    return coder->error;",
        "const ProtobufCMessage *answer = NULL;",
        f"CUresult result = vgpu_message_{VERBS[kind]}(call, {method}, &request->base,",
        f"    &{names.c_descriptor(call.reply)}, &answer);",
    ]
    if call.note.flag("forgets"):
        lines.append("vgpu_cache_clear(&vgpu_call_host(call)->cache);")
    if destroyed:
        lines.append(f"vgpu_item_destroyed({destroyed}, result);")
    if call.outputs:
        unpacking = [f"const {names.c_type(call.reply)} *reply = (const void *)answer;"]
        for output in sorted(call.outputs, key=lambda output: shape_depth(output.shape)):
            unpacking += block(f"if ({output.name})", output.slot().unpack("reply"))
        wanted = "answer" if call.note.flag("always") else "result == CUDA_SUCCESS"
        lines += block(f"if ({wanted})", unpacking)
    return [*lines, "return result ? result : coder->error;"]


def emit(model: Model) -> dict[str, str]:
    methods = [call for call in model.methods if not call.note.flag("to_stub")]
    heads = [f"{_head(call)};" for call in methods]
    bodies = [
        line
        for call in methods
        for line in ctext.function(_head(call), _pack_request(call) + _exchange(call))
    ]
    includes = ['"proto/stub_callers.h"', '"proto/cuda_coders.h"', '"stub/cuda/core/object.h"']
    return {
        "stub_callers.h": ctext.header(['"proto/session.h"', '"stub/cuda/core/message.h"'], heads),
        "stub_callers.c": ctext.source(includes, bodies),
    }
