"""JAX, with nothing set but what `vgpu run` sets. Takes the name of one of the works below."""

import os
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

STEPS = int(os.environ["STEPS"])
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def compare(function, *inputs, tolerance=1e-4):
    results = []
    for platform in "gpu", "cpu":
        device = jax.devices(platform)[0]
        with jax.default_device(device), jax.default_matmul_precision("highest"):
            outputs = jax.tree.leaves(function(*jax.device_put(inputs, device)))
        assert all(each.devices() == {device} for each in outputs)
        results.append([np.asarray(each, np.float64) for each in outputs])
    for got, expected in zip(*results, strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(got, expected, tolerance, tolerance)


@jax.jit
def step(weights, x, y):
    def loss_of(weights):
        logits = jnp.tanh(x @ weights[0]) @ weights[1]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return [w - 0.5 * g for w, g in zip(weights, gradients, strict=True)], loss


def train(weights, x, y):
    losses = []
    for _ in range(STEPS):
        weights, loss = step(weights, x, y)
        losses.append(loss)
        float(loss)
    return weights, losses


def model():
    return [normal(64, 48) / 8, normal(48, 10) / 8], normal(32, 64), RANDOM.integers(0, 10, 32)


def training():
    compare(train, *model())


def operators():
    a, b, where = normal(40, 70), normal(70, 24), RANDOM.integers(0, 40, 100)
    for function in (
        lambda a, b: (jnp.exp(a), jnp.sin(a), lax.erf(a), a.var(0), a.argmax(1), a.T + 1),
        lambda a, b: (jnp.sort(a), jnp.cumsum(a, 1), lax.top_k(a, 3)),
        lambda a, b: (a[where], a.at[where].add(1.5)),
        lambda a, b: jax.random.normal(jax.random.key(1), (1000,)),
        lambda a, b: lax.scan(lambda c, row: (jnp.tanh(c + row), c.sum()), a[0], a),
        lambda a, b: lax.while_loop(lambda c: c.sum() < 1e5, lambda c: 2 * c, abs(a)),
        lambda a, b: lax.cond(a.sum() > 0, jnp.cos, jnp.square, b),
        lambda a, b: jax.nn.softmax(a @ a.T / 8) @ a @ b,
    ):
        compare(jax.jit(function), a, b)
    half = jax.jit(lambda a, b: a.astype(jnp.bfloat16) @ b.astype(jnp.bfloat16))
    compare(half, a, b, tolerance=0.02)


def host_functions():
    def on_the_host(a):
        return jax.pure_callback(np.flip, jax.ShapeDtypeStruct(a.shape, a.dtype), 2 * a) + 1

    compare(jax.jit(on_the_host), normal(5, 300))


def steps():
    train(*jax.device_put(model()))


def steps_with_input():
    weights, x, y = model()
    train(jax.device_put(weights), x, y)


def profiler():
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            steps()
        assert list(Path(folder).rglob("*.xplane.pb"))


assert jax.default_backend() == "gpu", jax.devices()
for work in sys.argv[1:]:
    globals()[work]()
print("PASSED")
