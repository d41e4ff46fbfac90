"""CPU kernels for the primitives. `primitives.py` defines what each one computes."""

import numpy as np
from numba import njit, prange

from pointda10.models.ops.lanes import (
    LANES,
    Lanes,
    at_most_mask,
    count_bits,
    fill,
    if_greater,
    load,
    lowest_bit,
    multiply_add,
    store,
    subtract,
    unequal_mask,
)

kernel = njit(parallel=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
helper = njit(inline="always")

_ROW_TILE = 512  # input rows that stay in the second-level cache while the weights go by
_QUERY_TILE = 16


@helper
def _keep_greater(
    found: Lanes, position: int, best: np.ndarray, where: np.ndarray, offset: int
) -> None:
    """Positions are held as floats, so that one comparison selects both arrays."""
    old = load(best, offset)
    store(where, offset, if_greater(found, old, fill(where, position), load(where, offset)))
    store(best, offset, if_greater(found, old, found, old))


@kernel
def product_max(x: np.ndarray, blocks: np.ndarray, best: np.ndarray, where: np.ndarray) -> None:
    """The product is never stored, and the zeros that a ReLU left in `x` are skipped.

    `blocks` is the weight as (outputs / LANES, inputs, LANES).
    """
    groups, rows, inputs = x.shape
    words = inputs // LANES
    for group in prange(groups):
        zero = fill(x, 0)
        best[group] = -np.inf
        where[group] = 0
        nonzero = np.empty((min(rows, _ROW_TILE), words), np.int64)
        for first in range(0, rows, _ROW_TILE):
            tile = x[group, first : first + _ROW_TILE]
            for row in range(len(tile)):
                for word in range(words):
                    nonzero[row, word] = unequal_mask(load(tile, row * inputs + word * LANES), zero)
            for block in range(len(blocks)):
                for row in range(len(tile)):
                    total = zero
                    for word in range(words):
                        left, values = nonzero[row, word], tile[row, word * LANES :]
                        start = (block * inputs + word * LANES) * LANES
                        while left:
                            bit = lowest_bit(left)
                            left &= left - 1
                            weights = load(blocks, start + bit * LANES)
                            total = multiply_add(fill(x, values[np.uint64(bit)]), weights, total)
                    offset = (group * len(blocks) + block) * LANES
                    _keep_greater(total, first + row, best, where, offset)


@helper
def _add_scaled(
    scale: float,
    source: np.ndarray,
    source_row: int,
    target: np.ndarray,
    target_row: int,
    width: int,
) -> None:
    for lane in range(0, width, LANES):
        offset = target_row * width + lane
        scaled = load(source, source_row * width + lane)
        store(target, offset, multiply_add(fill(target, scale), scaled, load(target, offset)))


@kernel
def product_max_gradients(
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    winners: np.ndarray,
    grad_x: np.ndarray,
    grad_weight_parts: np.ndarray,
) -> None:
    """Each part of the weight's gradient is summed by one thread, in a fixed order."""
    groups, rows, inputs = x.shape
    parts = len(grad_weight_parts)
    for part in prange(parts):
        grad_weight = grad_weight_parts[part]
        grad_weight[:] = 0
        for group in range(part * groups // parts, (part + 1) * groups // parts):
            grad_x[group] = 0
            for output in range(len(weight)):
                scale, row = grad[group, output], group * rows + winners[group, output]
                if scale != 0:
                    _add_scaled(scale, weight, output, grad_x, row, inputs)
                    _add_scaled(scale, x, row, grad_weight, output, inputs)


@kernel
def gather_max(
    values: np.ndarray, neighbours: np.ndarray, best: np.ndarray, where: np.ndarray
) -> None:
    clouds, points, width = values.shape
    queries = neighbours.shape[1]
    for cloud in prange(clouds):
        for query in range(queries):
            best[cloud, query] = -np.inf
            where[cloud, query] = 0
            for lane in range(0, width, LANES):
                offset = (cloud * queries + query) * width + lane
                for point in neighbours[cloud, query]:
                    found = load(values, (cloud * points + point) * width + lane)
                    _keep_greater(found, point, best, where, offset)


@helper
def _count_at_most(row: np.ndarray, bound: float) -> int:
    count = 0
    for lane in range(0, len(row), LANES):
        count += count_bits(at_most_mask(load(row, lane), fill(row, bound)))
    return count


@helper
def _bound_with_few_below(row: np.ndarray, k: int, minima: np.ndarray) -> float:
    """A value with at least `k` of the row at or below it, and seldom many more."""
    lowest = load(row, 0)
    for lane in range(LANES, len(row), LANES):
        found = load(row, lane)
        lowest = if_greater(lowest, found, found, lowest)
    store(minima, 0, lowest)
    low, high = minima[0], minima[0]
    for value in minima:
        low, high = min(low, value), max(high, value)
    # For a small k the lanes' minima alone give a tight bound, and counting them is far cheaper.
    counted = minima if 2 * k <= LANES else row
    if high == np.inf or k > LANES:
        high = low
        for value in row:
            high = value if high < value < np.inf else high
    for _ in range(20):
        middle = (low + high) * row.dtype.type(0.5)
        count = _count_at_most(counted, middle)
        low, high = (middle, high) if count < k else (low, middle)
        if k <= count <= k + k // 16:
            break
    return high


@helper
def _select_smallest(
    row: np.ndarray, points: int, bound: float, chosen: np.ndarray, values: np.ndarray
) -> None:
    k, count, worst = len(chosen), 0, -1
    for lane in range(0, len(row), LANES):
        left = at_most_mask(load(row, lane), fill(row, bound))
        while left:
            point = min(lane + lowest_bit(left), points - 1)  # padding passes a NaN bound
            left &= left - 1
            if count < k:
                chosen[count], values[count] = point, row[point]
                count += 1
                continue
            if worst < 0:
                worst, largest = 0, values[0]
                for slot in range(1, k):
                    worst = slot if values[slot] >= largest else worst
                    largest = max(largest, values[slot])
            if row[point] < values[worst]:
                chosen[worst], values[worst], worst = point, row[point], -1
    chosen[count:] = 0  # only non-finite input leaves any, and must still give valid indices


@kernel
def nearest(queries: np.ndarray, points: np.ndarray, chosen: np.ndarray) -> None:
    """Ranks |p|² − 2 q·p: bounds each row of distances first, then picks among the survivors."""
    clouds, size, width = points.shape
    blocks = -(-size // LANES)
    for cloud in prange(clouds):
        columns = np.zeros((blocks, width + 1, LANES), points.dtype)  # −2p, then |p|²
        columns[-1, width] = np.inf
        for point in range(size):
            block, lane, norm = point // LANES, point % LANES, points.dtype.type(0)
            for channel, value in enumerate(points[cloud, point]):
                columns[block, channel, lane] = -2 * value
                norm += value * value
            columns[block, width, lane] = norm
        distances = np.empty((_QUERY_TILE, blocks * LANES), points.dtype)
        minima, values = np.empty(LANES, points.dtype), np.empty(chosen.shape[2], points.dtype)
        for first in range(0, queries.shape[1], _QUERY_TILE):
            tile = queries[cloud, first : first + _QUERY_TILE]
            for block in range(blocks):
                start = block * (width + 1) * LANES
                for query in range(len(tile)):
                    total = load(columns, start + width * LANES)
                    for channel in range(width):
                        column = load(columns, start + channel * LANES)
                        total = multiply_add(fill(tile, tile[query, channel]), column, total)
                    store(distances, (query * blocks + block) * LANES, total)
            for query in range(len(tile)):
                bound = _bound_with_few_below(distances[query], len(values), minima)
                _select_smallest(
                    distances[query], size, bound, chosen[cloud, first + query], values
                )


@kernel
def farthest_points(points: np.ndarray, start: np.ndarray, chosen: np.ndarray) -> None:
    clouds, size, _ = points.shape
    padded = -(-size // LANES) * LANES
    for cloud in prange(clouds):
        axes = np.zeros((3, padded), points.dtype)
        axes[:, :size] = points[cloud].T
        gap = np.full(padded, -1, points.dtype)
        gap[:size] = np.inf
        best, where = np.empty(LANES, points.dtype), np.empty(LANES, points.dtype)
        point = start[cloud]
        for slot in range(chosen.shape[1]):
            chosen[cloud, slot] = point
            best[:], where[:] = -1, 0
            for lane in range(0, padded, LANES):
                distance = fill(gap, 0)
                for axis in range(3):
                    step = subtract(load(axes, axis * padded + lane), fill(axes, axes[axis, point]))
                    distance = multiply_add(step, step, distance)
                old = load(gap, lane)
                distance = if_greater(old, distance, distance, old)
                store(gap, lane, distance)
                _keep_greater(distance, lane, best, where, 0)
            point, farthest = 0, -1.0
            for lane in range(LANES):
                found = int(where[lane]) + lane
                if best[lane] > farthest or (best[lane] == farthest and found < point):
                    point, farthest = found, best[lane]
