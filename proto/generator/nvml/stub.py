"""Emits the exported functions of libnvidia-ml.so.1, and the callers that they stand on."""

from .. import ctext, names
from ..callers import capacities
from ..model import Call, Output
from ..shapes import block, shape_depth
from .model import Nvml, version_of
from .worker import is_count

CALL = "struct vgpu_nvml_call *call"
EXPORT = '__attribute__((visibility("default")))'


def _head(prefix: str, call: Call) -> str:
    return f"nvmlReturn_t {prefix}{call.name}({ctext.declare(call.parameters, CALL)})"


def _pack_request(call: Call) -> list[str]:
    wire, start = names.c_type(call.request, "nvml"), names.c_initializer(call.request, "nvml")
    lines = ["struct vgpu_coder *coder = &call->coder;", f"{wire} request[] = {{{start}}};"]
    for variable in call.sent:
        if version := version_of(variable.ctype):
            lines.append(f"if ({variable.name} && {variable.name}->version != {version})")
            lines.append("    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;")
    lines += capacities(call.outputs)
    lines += [line for slot in call.inputs for line in slot.pack("request")]
    for output in call.outputs:
        lines.append(f"request->{output.null_field()} = !{output.name};")
        if output.also_read:
            lines += block(f"if ({output.name})", output.slot().pack("request"))
    return [*lines, "if (coder->error)", "    return NVML_ERROR_INVALID_ARGUMENT;"]


def _unpack_output(call: Call, output: Output) -> list[str]:
    comes = "reply && vgpu_nvml_has_counts(result)" if is_count(call, output) else "!result"
    return block(f"if ({output.name} && {comes})", output.slot().unpack("reply"))


def _caller(call: Call) -> list[str]:
    outputs = sorted(call.outputs, key=lambda output: shape_depth(output.shape))
    body = [
        *_pack_request(call),
        "const ProtobufCMessage *answer = NULL;",
        f"nvmlReturn_t result = vgpu_nvml_ask(call, {names.c_method(call.name, 'nvml')},",
        f"    &request->base, &{names.c_descriptor(call.reply, 'nvml')}, &answer);",
        f"const {names.c_type(call.reply, 'nvml')} *reply = (const void *)answer;",
        "(void)reply;",
        *(line for output in outputs for line in _unpack_output(call, output)),
        "return coder->error ? vgpu_nvml_bad_reply(call) : result;",
    ]
    return ctext.function(_head("vgpu_wait_", call), body)


def _entry(symbol: str, call: Call) -> list[str]:
    prefix = "vgpu_" if call.by_hand("stub") else "vgpu_wait_"
    arguments = ", ".join(["&call", *(variable.name for variable in call.parameters)])
    needs_init = "false" if call.note.flag("before_init") else "true"
    body = [
        "struct vgpu_nvml_call call;",
        f'nvmlReturn_t result = vgpu_nvml_call_init(&call, "{symbol}", {needs_init});',
        "if (result == NVML_SUCCESS)",
        f"    result = {prefix}{call.name}({arguments});",
        "return vgpu_nvml_call_fini(&call, result);",
    ]
    return ctext.function(f"{EXPORT} nvmlReturn_t {symbol}({ctext.declare(call.parameters)})", body)


def _refusals(model: Nvml) -> list[str]:
    """They read no argument, so one signature does for all; hence no nvml.h here."""
    lines = []
    for verdict, symbols in ("setter", model.setters), ("unserved", model.unserved):
        lines += [f"int vgpu_nvml_{verdict}(const char *symbol, atomic_flag *said);", ""]
        for symbol in symbols:
            head = f"{EXPORT} int {symbol}(void)"
            body = [
                "static atomic_flag said = ATOMIC_FLAG_INIT;",
                f'return vgpu_nvml_{verdict}("{symbol}", &said);',
            ]
            lines += [f"{head};", *ctext.function(head, body)]
    return lines


def emit(model: Nvml) -> dict[str, str]:
    heads = [f"{_head('vgpu_wait_', call)};" for call in model.methods]
    heads += [f"{_head('vgpu_', call)};" for call in model.calls.values() if call.by_hand("stub")]
    bodies = [line for call in model.methods for line in _caller(call)]
    bodies += [line for symbol, call in model.served.items() for line in _entry(symbol, call)]
    return {
        "nvml_stub.h": ctext.header(['"stub/nvml/call.h"'], heads),
        "nvml_stub.c": ctext.source(['"proto/nvml_stub.h"', '"proto/nvml_coders.h"'], bodies),
        "nvml_unserved.c": ctext.source(["<stdatomic.h>"], _refusals(model)),
    }
