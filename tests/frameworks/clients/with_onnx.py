"""ONNX Runtime runs a convolution, a product and a softmax, with no help from the CPU's provider.

It does so plainly, and then from a CUDA graph. Unless --dry, the results must be the CPU's.
"""

import sys

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

random = np.random.default_rng(1)
weights = {"filters": (8, 3, 3, 3), "matrix": (8 * 14 * 14, 16), "scale": (16,)}
graph = helper.make_graph(
    [
        helper.make_node("Conv", ["image", "filters"], ["features"]),
        helper.make_node("Relu", ["features"], ["active"]),
        helper.make_node("Flatten", ["active"], ["flat"]),
        helper.make_node("MatMul", ["flat", "matrix"], ["product"]),
        helper.make_node("LayerNormalization", ["product", "scale"], ["normal"]),
        helper.make_node("Softmax", ["normal"], ["classes"]),
    ],
    "classifier",
    [helper.make_tensor_value_info("image", TensorProto.FLOAT, (4, 3, 16, 16))],
    [helper.make_tensor_value_info("classes", TensorProto.FLOAT, (4, 16))],
    [numpy_helper.from_array(random.standard_normal(s, np.float32), n) for n, s in weights.items()],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
image = random.standard_normal((4, 3, 16, 16), np.float32)


def session_on_gpu(**settings):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [("CUDAExecutionProvider", {"use_tf32": "0", **settings})]
    session = ort.InferenceSession(model.SerializeToString(), options, providers)
    session.disable_fallback()
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    return session


ort.preload_dlls()
results = session_on_gpu().run(None, {"image": image})
replayed = session_on_gpu(enable_cuda_graph="1")
output = ort.OrtValue.ortvalue_from_shape_and_type((4, 16), np.float32, "cuda")
given = ort.OrtValue.ortvalue_from_numpy(image, "cuda")
binding = replayed.io_binding()
binding.bind_ortvalue_input("image", given)
binding.bind_ortvalue_output("classes", output)
for _ in range(4):
    replayed.run_with_iobinding(binding)
    results.append(output.numpy())
on_cpu = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
(expected,) = on_cpu.run(None, {"image": image})
for found in results:
    assert found.shape == expected.shape
    if "--dry" not in sys.argv:
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)
print("PASSED")
