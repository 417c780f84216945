"""Seeded random nodes of each primitive, in the form that the passes leave."""

from dataclasses import replace

import numpy as np

from edge.graph import Builder, Slide, Tensor, meaning, ops
from edge.graph.expr import Saturation, call, lookup, read, result, saturate, select
from edge.sim import open_runner

TOLERANCES = {"float32": 2e-5, "float16": 2e-2}  # of the largest result


class Cases:
    """Adds independent nodes to one graph, so that one build and one run test many kernels."""

    def __init__(self, seed):
        self.rng, self.builder, self.feeds = np.random.default_rng(seed), Builder(), {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, high):
        return int(self.rng.integers(1, high + 1))

    def numbers(self, shape, dtype):
        if np.dtype(dtype).kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        limit = 1000 if dtype == "int16" else 128
        return self.rng.integers(-limit, limit, shape).astype(dtype)

    def given(self, array):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = array
        return self.builder.input(name, array.shape, array.dtype)

    def input(self, shape, dtype):
        """Often a slice of something larger."""
        extra = [self.pick(0, 0, 0, 0, 3) for _ in shape]
        x = self.given(self.numbers(np.add(shape, extra).astype(int), dtype))
        for axis, n in enumerate(extra):
            x = x.slice(axis, n // 2, n // 2 + shape[axis])
        return x

    def keep(self, x):
        self.builder.graph.outputs[f"out{len(self.builder.graph.outputs)}"] = x

    def check(self, linked):
        graph = self.builder.graph
        with open_runner(linked, guard=True) as runner:
            found = runner.run(self.feeds)
        for name, expected in meaning.run(graph, self.feeds).items():
            node = next(node for node in graph.nodes if node.output.buffer is graph.outputs[name].buffer)
            tolerance = TOLERANCES.get(expected.dtype.name, 0) * np.abs(expected).max()
            about = f"{node.op} of {[(x.shape, x.strides) for x in node.inputs]}"
            np.testing.assert_allclose(found[name], expected, rtol=0, atol=tolerance, err_msg=about)

    def fuse(self):
        """Gives the last node an epilogue, at times with a residual, and makes its output the graph's."""
        node = self.builder.graph.nodes[-1]
        shape, value = node.output.shape, result(node.output.dtype)

        def operand(x):
            node.inputs.append(x.broadcast(shape))
            return read(len(node.inputs) - 1, x.dtype)

        if value.dtype == "int32":
            multipliers = self.rng.integers(2**19, 2**22, shape[-1]).astype("int32")
            value = call("rescale", value, operand(Tensor.constant(multipliers)))
            if self.pick(True, False):
                value = call(
                    "round_shift", value, operand(Tensor.constant(self.rng.integers(0, 3, shape[-1]), "int32"))
                )
            how = Saturation(
                self.pick(-128, 5), self.pick(-128, -128, -20), self.pick(127, 127, 90), self.pick(True, False)
            )
            value = saturate(value, how, "int8")
        if self.pick(True, False, False):
            value = call("max", value, operand(self.input(shape, value.dtype)))
        if value.dtype == "int8" and self.pick(True, False, False):
            value = lookup(self.numbers(256, "int8"), value)
        node.op, node.outputs = replace(node.op, epilogue=value), [Tensor.new("out", shape, value.dtype)]
        self.keep(node.output)

    def slide(self, *sizes):
        size = self.pick(*sizes)
        return Slide(size, self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2), self.size(size) - 1, self.size(size) - 1)

    def image(self, down, across, channels, dtype, least=0):
        extents = [max(s.span - s.before - s.after, 1) + least + self.size(n) - 1 for s, n in ((down, 9), (across, 24))]
        return self.input((self.pick(1, 1, 1, 2), *extents, channels), dtype)

    def convolution(self, dtype, down, across, groups, depth, filters, least=0):
        x, integer = self.image(down, across, groups * depth, dtype, least), "int" in dtype
        weights = self.numbers((groups * filters, down.size, across.size, depth), "int8" if integer else dtype)
        if integer:
            weights = np.maximum(weights, self.pick(-127, -127, -128)).astype(self.pick(*["int8"] * 5, "int16"))
        bias = self.numbers(len(weights), "int32") * 50 if integer else self.numbers(len(weights), dtype)
        self.builder.conv(x, Tensor.constant(weights), Tensor.constant(bias), down, across, groups)
        if integer:
            node = self.builder.graph.nodes[-1]
            node.op = replace(node.op, padding=(self.pick(-128, 0, 7),))
        self.fuse()

    def conv(self, dtype):
        slides = self.slide(1, 2, 3, 3, 5), self.slide(1, 2, 3, 3, 4)
        self.convolution(dtype, *slides, self.pick(1, 1, 1, 2, 3), self.pick(1, 3, 8, 16, self.size(20)), self.size(40))

    def winograd(self, dtype):
        size, stride = self.pick((3, 1), (3, 1), (3, 1), (3, 2), (2, 1), (7, 2), (4, 1))
        down, across = (Slide(size, stride, 1, self.size(size) - 1, self.size(size) - 1) for _ in range(2))
        self.convolution(dtype, down, across, 1, self.pick(16, 32, 8 + self.size(30)), self.pick(16, self.size(40)), 6)

    def picture(self, dtype):
        """Bytes, padded with a colour."""
        down, across = self.pick([Slide(7, 2, 1, 3, 3)] * 2, [self.slide(1, 3, 3, 5) for _ in range(2)])
        self.convolution(dtype, down, across, 1, self.pick(1, 3, 3), self.pick(1, 16, self.size(40)), self.pick(0, 20))
        node = self.builder.graph.nodes[-1]
        pixels = node.inputs[0] = self.input(node.inputs[0].shape, "uint8")
        node.op = replace(node.op, padding=tuple(self.numbers(pixels.shape[3], "int8").tolist()))

    def wide(self, dtype):
        """One row, too long for the cache."""
        weights = Tensor.constant(self.numbers((40, 1, 1, 1024), dtype))
        self.builder.conv(self.given(self.numbers((1, 1, 600 + self.size(20), 1024), dtype)), weights)
        self.fuse()

    def pointwise(self, dtype):
        self.convolution(dtype, Slide(), Slide(), 1, self.pick(8, 24, 128, self.size(150)), self.size(70))

    def depthwise(self, dtype):
        slides = self.pick(
            [Slide(3, self.size(2), 1, self.size(2) - 1, 1)] * 2, [self.slide(1, 3, 5, 11) for _ in range(2)]
        )
        self.convolution(dtype, *slides, self.pick(8, 32, 1 + self.size(40)), 1, 1)

    def pool(self, dtype):
        down, across = (replace(self.slide(2, 3, 5), dilation=1) for _ in range(2))
        self.builder.pool(self.pick("max", "sum"), self.image(down, across, self.size(70), dtype), down, across)
        self.fuse()

    def matmul(self, dtype):
        batch, (m, k, n) = self.pick((), (3,), (2, 2)), (self.pick(self.size(30), 4 * self.size(9)) for _ in range(3))
        last_two = (*range(len(batch)), len(batch) + 1, len(batch))
        b = (
            self.input((*batch, k, n), dtype)
            if self.pick(True, False)
            else self.input((*batch, n, k), dtype).transpose(last_two)
        )
        self.builder.matmul(self.input((*batch, m, k), dtype), b)
        self.fuse()

    def shape(self):
        return [1 + self.size(self.pick(3, 8, 40)) for _ in range(self.size(3))]

    def reduce(self, dtype):
        shape = [1, *self.shape()]
        kind = self.pick("sum", "sum", "max", "min", "argmax", "argmin")
        axes = 1 + self.rng.permutation(len(shape) - 1)[: 1 if "arg" in kind else self.size(len(shape))]
        wide = "int32" if kind == "sum" and dtype == "int8" else dtype
        self.builder.reduce(kind, axes.tolist(), self.input(shape, dtype), term=lambda x: x.cast(wide))
        self.keep(self.builder.graph.nodes[-1].output) if "arg" in kind else self.fuse()

    def map(self, dtype):
        shape = self.shape()
        order = self.rng.permutation(len(shape))
        a = self.input([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
        b = self.input([self.pick(1, n, n) for n in shape], dtype).slice(0, None, None, self.pick(1, -1))
        x, y = read(0, dtype), read(1, dtype)
        if dtype == "int8":
            expr = self.pick(lookup(self.numbers(256, dtype), call("min", x, y)), x.cast("float32") * y.cast("float32"))
        else:
            expr = self.pick(
                select(x < y, x * y, -x),
                saturate(call("round", x * 60).cast("int32"), Saturation(3, -128, 127), "int8"),
            )
        self.keep(self.builder.add(ops.Map(expr), [a, b.broadcast(shape)], shape, expr.dtype))

    def gather(self, dtype):
        table = self.input(self.shape(), dtype)
        axis = self.size(table.rank) - 1
        indices = self.rng.integers(-table.shape[axis] - 2, table.shape[axis] + 2, self.pick((), (5,), (5,), (2, 3)))
        self.keep(self.builder.gather(table, self.given(indices.astype(self.pick("int32", "int64"))), axis))
