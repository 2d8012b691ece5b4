"""Graphs: a fused epilogue, convolutions against torch, a rewrite's gain, and the optimiser's scaling."""

import time
from statistics import geometric_mean, median

import numpy as np
import pytest

import dotgen
from bench.timing import time_once, time_warm
from dotgen import graph

# The distinct convolutions of ResNet-50 v1.5: input channels, output channels, input size, window, stride.
RESNET_50 = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 1, 1),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (256, 64, 56, 1, 1),
]
for width, size in ((128, 56), (256, 28), (512, 14)):
    RESNET_50 += [
        (2 * width, width, size, 1, 1),
        (width, width, size, 3, 2),
        (2 * width, 4 * width, size, 1, 2),
    ]
    RESNET_50 += [(width, 4 * width, size // 2, 1, 1), (4 * width, width, size // 2, 1, 1)]
    RESNET_50 += [(width, width, size // 2, 3, 1)]


def random(*shape):
    return np.random.default_rng(len(shape)).random(shape, "float32") - 0.5


def side_by_side(*calls, rounds=3, repeats=3, pause=0.12):
    """Return each call's median time. They take turns, so that a busy spell slows them alike.

    The pause lets another library's threads stop spinning, which takes OpenBLAS 100 ms.
    """
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            time.sleep(pause)
            call()
            times += [time_once(call)[1] for _ in range(repeats)]
    return [median(times) for times in samples]


def test_fused_bias_and_relu(benchmark, seconds):
    x, w, b = random(200_000, 16), random(16, 64), random(64)
    layer = graph.jit(lambda x, w, b: graph.activation("relu", x @ w + b))
    np.testing.assert_allclose(layer(x, w, b), np.maximum(x @ w + b, 0), atol=1e-5)
    fused, bare, numpy = side_by_side(
        lambda: layer(x, w, b), lambda: dotgen.matmul(x, w), lambda: np.maximum(x @ w + b, 0), rounds=7
    )
    benchmark.extra_info.update({"over the bare product": fused / bare, "speed over NumPy": numpy / fused})
    time_warm(benchmark, lambda: layer(x, w, b), seconds)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_resnet_50_layers_at_batch_8(benchmark, layout):
    torch = pytest.importorskip("torch")
    calls, speeds = [], {}
    for inputs, outputs, size, window, stride in RESNET_50:
        w, b = random(outputs, inputs, window, window), random(outputs)
        x = random(8, inputs, size, size) if layout == "NCHW" else random(8, size, size, inputs)
        tensors = [torch.from_numpy(a) for a in (x if layout == "NCHW" else x.transpose(0, 3, 1, 2), w, b)]
        options = {"stride": stride, "padding": window // 2}

        def ours(x=x, w=w, b=b, options=options):
            return dotgen.conv(x, w, b, layout=layout, activation="relu", **options)

        def theirs(tensors=tensors, options=options):
            return torch.conv2d(*tensors, **options).relu_()

        got = ours() if layout == "NCHW" else ours().transpose(0, 3, 1, 2)
        assert abs(got - theirs().numpy()).max() < 1e-3
        own, peer = side_by_side(ours, theirs, rounds=2, pause=0.02)
        speeds[f"{inputs} to {outputs}, size {size}, window {window}, stride {stride}"] = peer / own
        calls.append(ours)
    worst = min(speeds, key=speeds.get)
    benchmark.extra_info.update(
        {"speed over torch": geometric_mean(speeds.values()), "worst": speeds[worst], "worst layer": worst}
    )
    benchmark.pedantic(lambda: [call().size for call in calls], rounds=3)


def test_shuffle_moved_to_the_constant(benchmark, seconds):
    a, c = random(128, 128, 128), random(128 * 128, 128)
    g = graph.Graph([graph.parameter("a", a.shape, a.dtype).transpose(0, 2, 1).reshape(128, -1) @ c])
    assert [node.op for node in g.optimize().nodes] == ["parameter", "constant", "dot_general"]
    plain, optimised = g.compile(optimize=False), g.compile()

    def in_numpy():
        return a.transpose(0, 2, 1).reshape(128, -1) @ c

    np.testing.assert_allclose(optimised(a)[0], in_numpy(), atol=1e-3)
    own, copying, numpy = side_by_side(lambda: optimised(a), lambda: plain(a), in_numpy, rounds=7)
    benchmark.extra_info.update(
        {"speed over the plain graph": copying / own, "speed over NumPy": numpy / own}
    )
    time_warm(benchmark, lambda: optimised(a), seconds)


def layers(nodes):
    """Each has something to fold, a transpose to absorb, a bias and an activation to fuse, and a leftover."""
    y = x = graph.parameter("x", (4, 4), "float32")
    for n in range(nodes // 8):
        y = np.tanh(y.T @ (graph.constant(np.full((4, 4), n, "float32")) + 0.5) + x) * y
    return graph.Graph([y])


def test_optimising_10_000_nodes(benchmark):
    small, large = layers(1_000), layers(10_000)
    few, many = side_by_side(small.optimize, large.optimize, rounds=1)
    benchmark.extra_info.update({"nodes": len(large.nodes), "over 1,000 nodes": many / few})
    benchmark.pedantic(large.optimize, rounds=1)
