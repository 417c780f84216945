"""Writes a TIR function one operation at a time, in the order in which it is to run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from tvm import ir, tirx
from tvm.target import codegen

from edge.graph import DType
from edge.kernels.values import Index, Pointer, Value, llvm_type, tir_type

MAX_TERMS = 12
intrinsic_id = cache(codegen.llvm_lookup_intrinsic_id)


class Function:
    """void name(void *const *operands, int32_t row_begin, row_end, block_begin, block_end)"""

    def __init__(self, name: str, pointer_bits: int) -> None:
        self.name, self.index_type = name, f"int{pointer_bits}"
        self._scopes: list[list[Any]] = [[]]
        self._helpers: dict[str, str] = {}
        table = tirx.Var("operands", _pointer_type(self.index_type))
        self._parameters = [table, *(tirx.Var("bound", "int32") for _ in range(4))]
        self._operands = self._declare(table, np.dtype(self.index_type))
        bounds = [self.let(tirx.Cast(self.index_type, bound)) for bound in self._parameters[1:]]
        self.rows, self.blocks = (bounds[0], bounds[1]), (bounds[2], bounds[3])

    def finish(self) -> Any:
        body = _sequence(self._scopes[0])
        if self._helpers:
            module = "\n".join(text.replace("@helper", f"@{name}") for text, name in self._helpers.items())
            body = tirx.AttrStmt(tirx.IntImm("int32", 0), "pragma_import_llvm", ir.StringImm(module), body)
        function = tirx.PrimFunc(self._parameters, body, ret_type=ir.TupleType([]))
        return function.with_attr({"global_symbol": self.name, "tirx.noalias": True})

    def emit(self, statement: Any) -> None:
        self._scopes[-1].append(statement)

    # Memory

    def operand(self, number: int, dtype: DTypeLike) -> Pointer:
        return self._pointer((self._operands + number).load().cast("int64").node, np.dtype(dtype))

    def either(self, condition: Index, chosen: Pointer, otherwise: Pointer) -> Pointer:
        """For reading only, and only what was written before the last `fence`."""
        addresses = (tirx.reinterpret("int64", each.address) for each in (chosen, otherwise))
        return self._pointer(tirx.Select(condition, *addresses), chosen.dtype)

    def fence(self, values: Sequence[Value] = (), constraint: str = "") -> None:
        """No access to memory moves across this, and `values` are in registers of that constraint by then."""
        operands = ", ".join(f"{value.llvm_type} %{number}" for number, value in enumerate(values))
        constraints = f"{constraint}," * len(values) + "~{memory}"
        self.llvm(f'call void asm sideeffect "", "{constraints}"({operands})\n%r = add i32 0, 0', "int32", 1, *values)

    def assembly(
        self,
        lines: Sequence[str],
        sums: list[Value],
        constraint: str,
        pointers: Sequence[Pointer],
        clobbers: Sequence[str],
    ) -> list[Value]:
        """Instructions that read memory and update the registers $0, $1 and so on. The pointers follow those."""
        kind, count = sums[0].llvm_type, len(sums)
        variables = [self.variable(value) for value in sums]  # a TIR call has one result, so they return by address
        constraints = [*[f"=&{constraint}"] * count, *["r"] * len(pointers), *map(str, range(count))]
        constraints += [f"~{{{name}}}" for name in (*clobbers, "memory")]
        operands = [f"ptr %{count + i}" for i in range(len(pointers))] + [f"{kind} %in{i}" for i in range(count)]
        text, results = "\\0A".join(lines), f"{{{', '.join([kind] * count)}}}" if count > 1 else kind
        body = [f"%in{i} = load {kind}, ptr %{i}" for i in range(count)]
        body.append(f'%all = call {results} asm sideeffect "{text}", "{",".join(constraints)}"({", ".join(operands)})')
        for i in range(count):
            body.append(f"%out{i} = " + (f"extractvalue {results} %all, {i}" if count > 1 else f"freeze {kind} %all"))
            body.append(f"store {kind} %out{i}, ptr %{i}")
        places = [Pointer(self, variable.buffer, sums[0].dtype) for variable in variables]
        self.llvm("\n".join([*body, "%r = add i32 0, 0"]), "int32", 1, *places, *pointers)
        return [variable.get() for variable in variables]

    def _pointer(self, address: Any, dtype: DType) -> Pointer:
        """To TVM an address has 64 bits on any core."""
        kind = _pointer_type(tir_type(dtype, 1))
        variable = tirx.Var("pointer", kind)
        self.emit(tirx.Bind(variable, tirx.reinterpret(kind, address)))
        return self._declare(variable, dtype)

    def _declare(self, variable: Any, dtype: DType) -> Pointer:
        buffer = tirx.decl_buffer((1 << 30,), tir_type(dtype, 1), "data", data_alignment=1, layout=None)
        self.emit(tirx.DeclBuffer(buffer, data=variable))
        return Pointer(self, buffer, dtype)

    # Values

    def bind(self, node: Any, dtype: DType, lanes: int) -> Value:
        variable = tirx.Var("v", node.ty)
        self.emit(tirx.Bind(variable, node))
        return Value(self, variable, dtype, lanes)

    def derive(self, node: Any, dtype: DType, lanes: int, *operands: Value) -> Value:
        """Binds an expression of other values.

        TVM's analyser expands each name wherever it is used, which takes exponential time. It cannot see through a
        variable, so a long expression goes by way of one.
        """
        terms = 1 + sum(operand.terms for operand in operands)
        if terms > MAX_TERMS:
            return self.variable(Value(self, node, dtype, lanes)).get()
        return replace(self.bind(node, dtype, lanes), terms=terms)

    def const(self, value: float, dtype: DTypeLike, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        node = tirx.const(value if dtype.kind == "f" else int(value), tir_type(dtype, 1))
        return Value(self, tirx.Broadcast(node, lanes) if lanes > 1 else node, dtype, lanes, terms=0)

    def join(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        lanes = sum(value.lanes for value in values)
        return self.derive(
            tirx.Shuffle([value.node for value in values], list(range(lanes))), values[0].dtype, lanes, *values
        )

    def intrinsic(self, name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
        dtype = np.dtype(dtype)
        nodes = (argument.node for argument in arguments)
        call = tirx.call_llvm_pure_intrin(tir_type(dtype, lanes), intrinsic_id("llvm." + name), *nodes)
        return self.derive(call, dtype, lanes, *arguments)

    def llvm(self, body: str, dtype: DTypeLike, lanes: int, *arguments: Value | Pointer, data: str = "") -> Value:
        """What TIR cannot say: LLVM instructions that compute %r from %0, %1 and so on, and their `data`."""
        dtype = np.dtype(dtype)
        kind = llvm_type(dtype, lanes)
        kinds = ", ".join("ptr" if isinstance(a, Pointer) else llvm_type(a.dtype, a.lanes) for a in arguments)
        text = f"{data}\ndefine {kind} @helper({kinds}) alwaysinline {{\nentry:\n{body}\nret {kind} %r\n}}"
        name = self._helpers.setdefault(text, f"helper{len(self._helpers)}")
        nodes = (a.address if isinstance(a, Pointer) else a.node for a in arguments)
        return self.bind(tirx.call_extern(tir_type(dtype, lanes), name, *nodes), dtype, lanes)

    # Indices

    def let(self, index: Index) -> Index:
        if isinstance(index, int):
            return index
        return self.bind(index, np.dtype(self.index_type), 1).node

    def value(self, index: Index, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        return self.const(index, dtype) if isinstance(index, int) else self.bind(tirx.Cast(dtype.name, index), dtype, 1)

    def divmod(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """Of an index that is not negative."""
        if isinstance(index, int) or divisor == 1:
            return (index, 0) if divisor == 1 else divmod(index, divisor)
        quotient = self.let(self.value(index, "uint32").binary("Div", divisor).index)
        return quotient, self.let(index - quotient * divisor)

    def minimum(self, a: Index, b: Index) -> Index:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.let(tirx.min(a, b))

    def maximum(self, a: Index, b: Index) -> Index:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.let(tirx.max(a, b))

    def inside(self, index: Index, extent: Index) -> Index:
        """The condition 0 <= index < extent."""
        return tirx.And(*(tirx.LT(self._index(a), self._index(b)) for a, b in ((-1, index), (index, extent))))

    def equal(self, a: Index, b: Index) -> Index:
        return tirx.EQ(self._index(a), self._index(b))

    def _index(self, index: Index) -> Any:
        return tirx.IntImm(self.index_type, index) if isinstance(index, int) else index

    # Control

    @contextmanager
    def _scope(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        self._scopes.append([])
        yield
        body = _sequence(self._scopes.pop())
        self.emit(wrap(body))

    @contextmanager
    def loop(self, begin: Index, end: Index | None = None) -> Iterator[Index]:
        """Over range(begin, end), or range(begin)."""
        begin, end = (0, begin) if end is None else (begin, end)
        if isinstance(begin, int) and isinstance(end, int) and end == begin + 1:
            yield begin
            return
        counter = tirx.Var("i", self.index_type)
        first, count = self._index(begin), self._index(end - begin)
        with self._scope(lambda body: tirx.For(counter, first, count, tirx.ForKind.SERIAL, body)):
            yield counter

    @contextmanager
    def when(self, condition: Index) -> Iterator[None]:
        if condition is True:
            yield
            return
        test = tirx.const(condition, "bool") if isinstance(condition, bool) else condition
        with self._scope(lambda body: tirx.IfThenElse(test, body, None)):
            yield

    def array(self, size: int, dtype: DType) -> Pointer:
        """On the stack."""
        buffer = tirx.decl_buffer((size,), tir_type(dtype, 1), "array", scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return Pointer(self, buffer, dtype)

    def variable(self, initial: Value) -> Variable:
        buffer = tirx.decl_buffer((1,), tir_type(initial.dtype, initial.lanes), "local", scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        variable = Variable(buffer, initial)
        variable.set(initial)
        return variable

    def fold(
        self,
        count: Index,
        initial: Sequence[Value],
        step: Callable[[Index, list[Value]], list[Value]],
        unroll: bool = False,
    ) -> list[Value]:
        """Carries values through `count` steps, in registers."""
        values = list(initial)
        if isinstance(count, int) and (unroll or count <= 1):
            for index in range(count):
                values = step(index, values)
            return values
        variables = [self.variable(value) for value in values]
        with self.loop(count) as counter:
            for variable, value in zip(variables, step(counter, [each.get() for each in variables]), strict=True):
                variable.set(value)
        return [each.get() for each in variables]


@dataclass(frozen=True, eq=False)
class Variable:
    """A value that can change inside a loop or a branch."""

    buffer: Any
    first: Value

    def get(self) -> Value:
        return self.first.f.bind(self.buffer[0], self.first.dtype, self.first.lanes)

    def set(self, value: Value) -> None:
        self.first.f.emit(tirx.BufferStore(self.buffer, value.node, [0]))


def _pointer_type(dtype: str) -> Any:
    return ir.PointerType(ir.PrimType(dtype), "global")


def _sequence(statements: list[Any]) -> Any:
    return tirx.SeqStmt(statements) if len(statements) > 1 else statements[0] if statements else tirx.Evaluate(0)
