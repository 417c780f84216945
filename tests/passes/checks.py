"""What must hold for every lowered graph."""

from edge.graph import ops
from edge.passes.fuse import MAX_INPUTS


def expressions(node):
    return [e for expr in node.op.expressions for e in expr.walk()]


def uses_floats(graph):
    return any(x.dtype.kind == "f" for node in graph.nodes for x in [*expressions(node), *node.inputs, *node.outputs])


def kinds(graph):
    return [node.op.name for node in graph.nodes]


def assert_well_formed(graph):
    ready = {x.buffer for x in graph.inputs.values()} | {state.current.buffer for state in graph.states.values()}
    for node in graph.nodes:
        assert not isinstance(node.op, ops.Softmax) and not any(x.quant for x in node.inputs + node.outputs)
        assert all(x.is_constant or x.buffer in ready for x in node.inputs)
        assert all(x.is_whole and x.buffer not in ready for x in node.outputs)
        assert len(node.inputs) <= MAX_INPUTS or isinstance(node.op, ops.Concat)
        ready |= {x.buffer for x in node.outputs}
        for e in expressions(node):
            assert e.op != "input" or node.inputs[e.value].dtype == e.dtype
            assert len({arg.dtype for arg in e.args[e.op == "select" :]}) <= 1
        stored = node.op.expr if isinstance(node.op, ops.Map) else getattr(node.op, "epilogue", None)
        assert not stored or stored.dtype == node.output.dtype
    ends = [*graph.inputs.values(), *graph.outputs.values()]
    ends += [x for state in graph.states.values() for x in (state.current, state.following)]
    assert all(x.is_whole and x.buffer in ready for x in ends) and len({x.buffer for x in ends}) == len(ends)
