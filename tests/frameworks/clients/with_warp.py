"""Warp against NumPy: atomics, gradients, pinned memory, streams, and graphs, one with a loop.

With --dry, no kernel's result is checked.
"""

import sys
import tempfile

import numpy as np
import warp as wp

DRY = "--dry" in sys.argv
cache = tempfile.TemporaryDirectory()
wp.config.kernel_cache_dir = cache.name


@wp.kernel
def add_squares(values: wp.array(dtype=float), total: wp.array(dtype=float)):
    value = values[wp.tid()]
    wp.atomic_add(total, 0, value * value)


@wp.kernel
def count_down(left: wp.array(dtype=int), total: wp.array(dtype=float)):
    left[0] = left[0] - 1
    total[0] = total[0] + 1.0


def same(found, expected):
    found = found.numpy()
    if not DRY:
        np.testing.assert_allclose(found, expected, rtol=1e-4)


numbers = np.random.default_rng(1).random(1000, dtype=np.float32)
squares = (numbers**2).sum()
with wp.ScopedDevice("cuda:0"):
    values = wp.array(numbers, requires_grad=True)
    total = wp.zeros(1, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(add_squares, len(numbers), [values, total])
    tape.backward(total)
    same(total, squares)
    same(values.grad, 2 * numbers)

    pinned = wp.zeros(len(numbers), device="cpu", pinned=True)
    with wp.ScopedStream(wp.Stream(), sync_exit=True):
        wp.copy(pinned, values)
    wp.synchronize()
    np.testing.assert_array_equal(pinned.numpy(), numbers)

    with wp.ScopedCapture() as capture:
        wp.launch(add_squares, len(numbers), [wp.clone(values), total])
    wp.capture_launch(capture.graph)
    wp.capture_launch(capture.graph)
    same(total, 3 * squares)

    sums = wp.empty_like(values)
    wp.utils.array_scan(values, sums)
    same(sums, numbers.cumsum())

    left, turns = wp.array([5], dtype=int), wp.zeros(1)
    with wp.ScopedCapture() as capture:
        wp.capture_while(left, lambda: wp.launch(count_down, 1, [left, turns]))
    wp.capture_launch(capture.graph)
    same(turns, 5)
print("PASSED")
