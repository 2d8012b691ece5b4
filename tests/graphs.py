"""Seeded random graphs, each node with the value that NumPy gives it, and ways to look at a graph."""

import re

import numpy as np

import dotgen
from dotgen import graph
from tests.convolutions import ACTIVATIONS, correlate


def ops_of(g):
    """Return the ops that compute, in execution order."""
    return [node.op for node in g.nodes if node.op not in ("parameter", "constant")]


def steps(g):
    """Return the lines of the canonical text that compute, with `_` for each automatic name."""
    lines = re.sub(r"v\d{6}(_\d+)?", "_", str(g)).splitlines()
    return [line for line in lines if " = " in line and not re.search(r" = (parameter|constant)\(", line)]


def run(engine, g, inputs, optimize=False):
    compiled = g.compile(optimize)
    return engine.wrap(compiled)(*[inputs[node.name] for node in g.inputs])


def assert_agree(engine, g, inputs, wanted, **tolerance):
    """The graph as written, and optimised, gives the wanted values."""
    for form in (g, g.optimize()):
        for got, want in zip(run(engine, form, inputs), wanted, strict=True):
            assert (got.shape, got.dtype) == (np.shape(want), want.dtype)
            np.testing.assert_allclose(
                got, want, **{"rtol": 1e-9, "atol": 1e-9, **tolerance}, err_msg=str(form)
            )


class RandomGraph:
    """Grows a graph of float64 nodes that share their ancestors. `values` come from NumPy alone."""

    def __init__(self, seed, size=14):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.values = {}, {}
        self.leaf(self.shape(), constant=False)
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        for _ in range(size):
            nodes = list(self.values)
            x = nodes[-1] if self.rng.random() < 0.7 else self.choice(nodes)
            if x.size > 300 or x.ndim > 4:
                x = self.note(x.sum((0, 1)[: x.ndim]), self.values[x].sum((0, 1)[: x.ndim]))
            if abs(self.values[x]).max() > 4:
                x = self.note(np.tanh(x / 4), np.tanh(self.values[x] / 4))
            self.note(*self.choice(kinds)(x, self.values[x]))
        nodes = list(self.values)
        self.outputs = [nodes[-1], *[self.choice(nodes) for _ in range(self.rng.integers(3))]]
        self.wanted = [self.values[node] for node in self.outputs]
        self.graph = graph.Graph(self.outputs)

    def choice(self, items):
        return items[self.rng.integers(len(items))]

    def shape(self):
        return tuple(self.rng.integers(1, 5, self.rng.integers(1, 4)).tolist())

    def note(self, node, value):
        self.values[node] = np.asarray(value)
        return node

    def leaf(self, shape, constant=None):
        value = self.rng.uniform(-1, 1, shape)
        if self.rng.random() < 0.5 if constant is None else constant:
            return self.note(graph.constant(value), value), value
        name = f"p{len(self.inputs)}"
        self.inputs[name] = value
        return self.note(graph.parameter(name, shape), value), value

    def partner(self, shape):
        """Return an earlier node of this shape, or a new leaf."""
        earlier = [pair for pair in self.values.items() if pair[0].shape == shape]
        return self.choice(earlier) if earlier and self.rng.random() < 0.5 else self.leaf(shape)

    def grow_unary(self, x, a):
        f = self.choice([np.tanh, np.exp, np.sin, abs, np.negative, np.square, lambda x: x * 0.5])
        return f(x), f(a)

    def grow_activation(self, x, a):
        name, alpha = self.choice(list(ACTIVATIONS)), self.choice([0.3, -0.6, 1.0])
        alpha = abs(alpha) if name == "bounded_relu" else alpha
        return graph.activation(name, x, alpha, 0.25), ACTIVATIONS[name](a, alpha, 0.25)

    def grow_binary(self, x, a):
        shape = tuple(self.choice([n, n, 1]) for n in x.shape[self.rng.integers(x.ndim + 1) :])
        y, b = self.partner(shape)
        f = self.choice([np.add, np.add, np.subtract, lambda x, y: y - x, np.multiply, np.maximum])
        return f(x, y), f(a, b)

    def grow_transpose(self, x, a):
        axes = self.rng.permutation(x.ndim).tolist()
        return x.transpose(axes), a.transpose(axes)

    def grow_reshape(self, x, a):
        first = self.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        shape = self.choice([(first, -1), (*x.shape[:1], -1), (-1, 1, first)])
        return x.reshape(shape), a.reshape(shape)

    def grow_slice(self, x, a):
        key = tuple(slice(self.rng.integers(n), None, self.choice([1, 1, 2, -1, -2])) for n in x.shape)
        return x[key], a[key]

    def grow_sum(self, x, a):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.4)
        return x.sum(axes), a.sum(axes)

    def grow_broadcast(self, x, a):
        shape = (2, *[3 if n == 1 else n for n in x.shape])
        return graph.broadcast(x, shape), np.broadcast_to(a, shape)

    def grow_einsum(self, x, a):
        sizes = dict(zip("abcdefgh"[: x.ndim], x.shape, strict=True))
        terms, pairs = ["".join(sizes)], [(x, a)]
        sizes.update(y=2, z=3)
        for _ in range(self.choice([1, 1, 2])):
            terms.append("".join(self.choice(list(sizes)) for _ in range(self.rng.integers(1, 4))))
            pairs.append(self.partner(tuple(sizes[label] for label in terms[-1])))
        output = "".join(
            label for label in self.rng.permutation(sorted(set("".join(terms)))) if self.rng.random() < 0.6
        )
        spec, (nodes, arrays) = f"{','.join(terms)}->{output}", zip(*pairs, strict=True)
        return dotgen.einsum(spec, *nodes), np.einsum(spec, *arrays)

    def grow_layer(self, x, a):
        x, a = (x, a) if x.ndim else (x[None], a[None])
        (w, b), (bias, c) = self.partner((x.shape[-1], 3)), self.partner((3,))
        return x @ w + bias, a @ b + c

    def grow_merged_layer(self, x, a):
        x, a = self.grow_transpose(x, a)
        return self.grow_layer(x.reshape(*x.shape[:1], -1), a.reshape(*a.shape[:1], -1))

    def grow_concat(self, x, a):
        x, a = (x, a) if x.ndim else (x[None], a[None])
        axis = self.choice([0, -1, -1])
        y, b = self.partner(x.shape)
        joined = graph.concat([y, x, np.sin(y)], axis), np.concatenate([b, a, np.sin(b)], axis)
        return self.grow_layer(*joined) if self.rng.random() < 0.6 else joined

    def grow_dynamic_slice(self, x, a):
        x, a = self.leaf(self.shape(), constant=True) if self.rng.random() < 0.4 else (x, a)
        sizes = [self.choice([n, int(self.rng.integers(1, n + 1))]) for n in x.shape]
        starts, key = [], []
        for whole, size in zip(x.shape, sizes, strict=True):
            name, start = f"i{len(self.inputs)}", int(self.rng.integers(-1, whole + 1))
            self.inputs[name] = np.array(start, "int32")
            starts.append(self.choice([start, *[graph.parameter(name, (), "int32")] * 2]))
            key.append(slice(first := min(max(start, 0), whole - size), first + size))
        part = graph.dynamic_slice(x, starts, sizes), a[tuple(key)]
        return self.grow_layer(*part) if self.rng.random() < 0.6 else part

    def grow_conv(self, x, a):
        shape = (-1, *(1, 1, *x.shape)[-2:])
        x, a = x.reshape(shape), a.reshape(shape)
        layout, stride = self.choice(["NCW", "NWC"]), self.choice([1, 2])
        channels = x.shape[1 if layout == "NCW" else 2]
        groups = self.choice([1, channels]) if channels < 5 else 1
        (w, b), (bias, c) = self.leaf((2 * groups, channels // groups, 2)), self.leaf((2 * groups,))
        options = {
            "stride": [stride],
            "padding": [(1, self.choice([0, 2]))],
            "groups": groups,
            "layout": layout,
        }
        if self.rng.random() < 0.5:
            return dotgen.conv(x, w, bias, **options), correlate(a, b, c, **options)
        return dotgen.conv(x, w, **options), correlate(a, b, **options)
