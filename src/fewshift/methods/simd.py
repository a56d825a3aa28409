"""Float32 building blocks whose loops compile to vector instructions.

Calls into the C maths library would keep a loop scalar, so the functions here are branch-free
polynomials. A *tile* is an array (features, rows): a block of rows, transposed.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy import float32 as f32
from numpy.typing import NDArray

from fewshift.compiling import kernel

EXP_LIMIT = 40.0
ASINH_LIMIT = 1e18


def _exponent_bits(_context: Any, _exponent: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(types.int32)
        biased = builder.add(builder.fptosi(arguments[0], integer), integer(127))
        bits = builder.shl(biased, integer(23))
        return builder.bitcast(bits, context.get_value_type(types.float32))

    return types.float32(types.float32), build


def _exponent_field(_context: Any, _value: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(types.int32)
        biased = builder.lshr(builder.bitcast(arguments[0], integer), integer(23))
        return builder.sitofp(builder.sub(biased, integer(127)), arguments[0].type)

    return types.float32(types.float32), build


_power_of_two: Any = intrinsic(_exponent_bits)
_floor_log2: Any = intrinsic(_exponent_field)
inlined = njit(fastmath={"contract", "nsz", "nnan", "ninf"}, forceinline=True, error_model="numpy")


@inlined
def exp(x: f32) -> f32:
    """The exponential, to a relative 1e-5, of ``x`` clipped to ±EXP_LIMIT."""
    x = x if x < f32(EXP_LIMIT) else f32(EXP_LIMIT)
    x = x if x > f32(-EXP_LIMIT) else f32(-EXP_LIMIT)
    whole = np.rint(x * f32(1.4426950409))
    t = x - whole * f32(0.6931471806)
    tail = f32(1 / 6) + t * (f32(1 / 24) + t * (f32(1 / 120) + t * f32(1 / 720)))
    return (f32(1) + t * (f32(1) + t * (f32(0.5) + t * tail))) * _power_of_two(whole)


@inlined
def asinh(x: f32) -> f32:
    """The inverse hyperbolic sine, to a relative 1e-6, of ``x`` within ±ASINH_LIMIT."""
    u = x * x
    tail = f32(3 / 40) + u * (f32(-15 / 336) + u * f32(105 / 3456))
    near = x * (f32(1) + u * (f32(-1 / 6) + u * tail))
    grown = abs(x) + np.sqrt(u + f32(1))
    whole = _floor_log2(grown * f32(2**0.5))
    z = (grown - _power_of_two(whole)) / (grown + _power_of_two(whole))
    v = z * z
    series = f32(2) + v * (f32(2 / 3) + v * (f32(2 / 5) + v * f32(2 / 7)))
    far = whole * f32(0.6931471806) + z * series
    return near if u < f32(0.1) else (far if x > 0 else -far)


@inlined
def sincos(x: f32) -> tuple[f32, f32]:
    """Sine and cosine, to 1e-6 plus the rounding of ``x`` itself."""
    turns = x * f32(0.5 / np.pi)
    # Half of the angle lies within ±π/2, where short series suffice and no quadrant is looked up.
    t = (turns - np.rint(turns)) * f32(np.pi)
    u = t * t
    s = f32(8.33302514e-3) + u * (f32(-1.98074187e-4) + u * f32(2.60190307e-6))
    s = t * (f32(0.999999995) + u * (f32(-0.166666567) + u * s))
    c = f32(4.16635847e-2) + u * (f32(-1.38537043e-3) + u * f32(2.31539317e-5))
    c = f32(0.999999953) + u * (f32(-0.499999053) + u * c)
    return f32(2) * s * c, f32(1) - f32(2) * s * s


@kernel(reorder=True, inner=True)
def project(tile: NDArray, direction: NDArray, start: f32, out: NDArray) -> None:
    """``out = start + direction @ tile``, four features a pass to spare loads and stores."""
    features, rows = tile.shape
    for i in range(rows):
        out[i] = start
    whole = features // 4
    for group in range(whole):
        j = 4 * group
        a, b = f32(direction[j]), f32(direction[j + 1])
        c, d = f32(direction[j + 2]), f32(direction[j + 3])
        for i in range(rows):
            out[i] += a * tile[j, i] + b * tile[j + 1, i] + c * tile[j + 2, i] + d * tile[j + 3, i]
    for j in range(4 * whole, features):
        a = f32(direction[j])
        for i in range(rows):
            out[i] += a * tile[j, i]


@kernel(reorder=True, inner=True)
def accumulate(tile: NDArray, slope: NDArray, out: NDArray) -> None:
    """``out += tile @ slope``."""
    features, rows = tile.shape
    whole = features // 4
    for group in range(whole):
        j = 4 * group
        a = b = c = d = f32(0)
        for i in range(rows):
            a += slope[i] * tile[j, i]
            b += slope[i] * tile[j + 1, i]
            c += slope[i] * tile[j + 2, i]
            d += slope[i] * tile[j + 3, i]
        out[j] += a
        out[j + 1] += b
        out[j + 2] += c
        out[j + 3] += d
    for j in range(4 * whole, features):
        a = f32(0)
        for i in range(rows):
            a += slope[i] * tile[j, i]
        out[j] += a


@kernel(reorder=True, inner=True)
def dot(a: NDArray, b: NDArray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
