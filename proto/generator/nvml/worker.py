"""Emits the handlers of a monitoring session's worker, and its table of NVML's functions."""

from .. import ctext, names
from ..model import Call, Output
from ..shapes import block, length_of, shape_depth
from .model import Nvml, version_of

QUERY = "struct vgpu_query *query"


def is_count(call: Call, output: Output) -> bool:
    """An array's length also comes back when the array is too short, to say what would do."""
    return any(other.length == f"*{output.name}" for other in call.outputs)


def _prepare_output(output: Output) -> list[str]:
    name, lines, count = output.name, [], "1"
    if output.length:
        lines.append(f"size_t {name}_capacity = {length_of(output.length)};")
        count = f"{name}_capacity + 1"  # so that text is terminated, whatever the callee does
    made = [f"{name} = vgpu_coder_alloc(coder, {count}, sizeof *{name});"]
    if output.also_read:
        made += block(f"if ({name})", output.slot().unpack("request"))
    return lines + block(f"if (!request->{output.null_field()})", made)


def _unpack_request(call: Call) -> list[str]:
    lines = [
        "struct vgpu_coder *coder = &query->coder;",
        f"const {names.c_type(call.request, 'nvml')} *request = (const void *)message;",
        *(f"{variable.declaration} = {{0}};" for variable in call.sent),
        *(line for slot in call.inputs for line in slot.unpack("request")),
    ]
    for output in sorted(call.outputs, key=lambda o: (bool(o.length), shape_depth(o.shape))):
        lines += _prepare_output(output)
    for variable in call.sent:
        if version := version_of(variable.ctype):
            lines += [f"if ({variable.name})", f"    {variable.name}->version = {version};"]
    return [*lines, "if (coder->error)", "    return NVML_ERROR_INVALID_ARGUMENT;"]


def _invoke(call: Call) -> list[str]:
    arguments = [variable.name for variable in call.sent]
    if call.by_hand("worker"):
        work = f"vgpu_serve_{call.name}({', '.join(['query', *arguments])})"
    else:
        work = f"vgpu_nvml.{call.name}({', '.join(arguments)})"
    return [f"nvmlReturn_t result = {work};"]


def _pack_reply(call: Call) -> list[str]:
    wire = names.c_type(call.reply, "nvml")
    packing = [f"*reply = ({wire}){names.c_initializer(call.reply, 'nvml')};"]
    for output in call.outputs:
        wanted = "" if is_count(call, output) else " && !result"
        packing += block(f"if ({output.name}{wanted})", output.slot().pack("reply"))
    return [
        f"{wire} *reply = vgpu_coder_alloc(coder, 1, sizeof *reply);",
        *block("if (reply && vgpu_nvml_has_counts(result))", packing),
        "if (coder->error)",
        "    return NVML_ERROR_INVALID_ARGUMENT;",
        "query->reply = vgpu_nvml_has_counts(result) ? &reply->base : NULL;",
        "return result;",
    ]


def _handlers(methods: list[Call]) -> list[str]:
    lines, rows = [], []
    for call in methods:
        head = f"static nvmlReturn_t handle_{call.name}({QUERY}, const ProtobufCMessage *message)"
        lines += ctext.function(head, _unpack_request(call) + _invoke(call) + _pack_reply(call))
        rows.append(
            f'    [{names.c_method(call.name, "nvml")}] = {{"{call.name}", '
            f"&{names.c_descriptor(call.request, 'nvml')}, handle_{call.name}}},"
        )
    return [
        *lines,
        "const struct vgpu_query_method vgpu_query_methods[] = {",
        *rows,
        "};",
        "const size_t vgpu_query_method_count = VGPU_COUNT(vgpu_query_methods);",
    ]


def emit(model: Nvml) -> dict[str, str]:
    bodies = [
        f"nvmlReturn_t vgpu_serve_{call.name}({ctext.declare(call.sent, QUERY)});"
        for call in model.methods
        if call.by_hand("worker")
    ]
    includes = ['"proto/nvml_worker.h"', '"proto/nvml_coders.h"']
    functions = [f"VGPU_NVML_FUNCTION({call.name})" for call in model.methods]
    return {
        "nvml_worker.h": ctext.header(['"host/worker/nvml/query.h"'], bodies),
        "nvml_worker.c": ctext.source(includes, _handlers(model.methods)),
        "nvml_driver.inc": ctext.source([], functions),
    }
