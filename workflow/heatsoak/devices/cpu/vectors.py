"""For kernels that are written in LLVM's vectors, each one cache line long."""

from typing import Any

from llvmlite import binding, ir

LINE_BYTES = 64
INDEPENDENT_SUMS = 8 if binding.get_host_cpu_features().get("avx512f") else 6
"""Enough vectors to hide an FMA's latency, and few enough to stay in registers."""


def spread(builder: Any, value: Any, line: Any) -> Any:
    """A vector of the type `line`, with this value in every place."""
    word = ir.IntType(32)
    first = builder.insert_element(line(None), value, word(0))
    return builder.shuffle_vector(first, first, ir.VectorType(word, line.count)(None))


def add_product(builder: Any, total: Any, x: Any, y: Any) -> None:
    """Add x times y to the vector at the address `total`, by an FMA if the CPU has one."""
    product = builder.fmul(x, y, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def prefetch(builder: Any, address: Any, cache_level: int) -> None:
    """For reading, into the first or second cache. An address beyond the data does no harm."""
    word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    read, locality, of_data = word(0), word(4 - cache_level), word(1)
    builder.call(function, [builder.bitcast(address, pointer), read, locality, of_data])
