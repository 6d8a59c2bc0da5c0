"""The exact joint decision, by a depth-first sphere search (Schnorr and Euchner, 1994).

With H = Q U, and t the coefficients of z on the columns of Q, |z - H s|^2 is a constant plus

    sum over j of |Q_j|^2 |centre_j - s_j|^2,    centre_j = t_j - sum over k > j of U_jk s_k.

MAP adds N0 times each point's penalty. No term is negative, so a path from the last column down
can be dropped once it costs as much as the best whole one. This holds for any H, singular or wide.

A level of the tree is an antenna, or on a grid one axis of an antenna. All lanes move up and down
together, and each takes its own choices, cheapest first. A level is left when every lane is done
with it. The lanes agree on the likeliest paths, which are the ones with early choices.
"""

from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, minimum, select, sqrt
from fastinfer._kernels.mimo.alphabet import (
    LEVELS,
    Alphabet,
    coordinate,
    nearest_level,
    point_at,
)
from fastinfer._kernels.mimo.sorted_qr import record_decision, sorted_qr
from fastinfer._kernels.mimo.workspace import (
    BASIS,
    BEST,
    CENTRES,
    CHANNEL,
    CHOICES,
    COSTS,
    FACTOR,
    GAINS,
    INFINITY,
    INVERSES,
    LAST_COSTS,
    NORMS,
    ONE,
    POINTS,
    TRIED_HIGH,
    TRIED_LOW,
    Workspace,
    column,
    copy,
    get,
    get_real,
    height,
    inner,
    less_product,
    put,
    put_real,
    received,
    reciprocal,
    scaled,
    subtract,
)


@borrowing
def prepare(w: Workspace, regulariser: Lanes) -> None:
    # The weakest columns come first, and so are decided last, where a doubt costs least.
    for j in range(w.transmit):
        copy(w, column(w, BASIS, j), column(w, CHANNEL, j), height(w, j))
        for i in range(height(w, j), w.rows):
            put(w, column(w, BASIS, j), i, (w.zero, w.zero))
    sorted_qr(w, BASIS, FACTOR, w.rows)
    for j in range(w.transmit):
        put_real(w, GAINS, j, sqrt(get_real(w, NORMS, j)))
        put_real(w, INVERSES, j, reciprocal(w, get_real(w, NORMS, j)))


@borrowing
def decide(w: Workspace, alphabet: Alphabet, n0: Lanes, stop: Any) -> None:
    for j in range(w.transmit):
        basis = column(w, BASIS, j)
        target = scaled(inner(w, basis, received(w), w.rows), get_real(w, INVERSES, j))
        subtract(w, received(w), target, basis, w.rows)
        put(w, column(w, FACTOR, w.transmit), j, target)
    # A poor first path would leave a wide sphere. So first try one that the noise leaves at most
    # once in 1,000 times, and then search without a bound in the lanes where that held no path.
    bound = n0 * w.memory.dtype.type(2 * min(w.transmit, w.rows) + 6)
    for _ in range(2):
        missed = _search(w, alphabet, n0, bound, stop) == bound
        if not any_lane(missed):
            break
        bound = select(missed, INFINITY, w.zero)
    grid = alphabet.grid
    for j in range(w.transmit):
        if len(grid):
            along, up = get(w, BEST, j)
            record_decision(w, j, fma(up, grid[0, LEVELS], along))
        else:
            record_decision(w, j, get_real(w, BEST, j))


@borrowing
def _search(w: Workspace, alphabet: Alphabet, n0: Lanes, bound: Lanes, stop: Any) -> Lanes:
    """Put the cheapest path under `bound` in `BEST`, and return its cost, or else `bound`."""
    on_grid = len(alphabet.grid) > 0
    depth = 2 * w.transmit if on_grid else w.transmit
    least = bound
    level, is_new = depth - 1, True
    put_real(w, COSTS, level, w.zero)
    while level < depth and not stop[0]:
        if on_grid:
            cost = _next_on_axis(w, alphabet.grid, level, is_new)
        else:
            cost = _next_point(w, alphabet, n0, level, is_new)
        cost = cost + get_real(w, COSTS, level)
        cheaper = cost < least
        is_new = level > 0 and any_lane(cheaper)
        if is_new:
            level -= 1
            put_real(w, COSTS, level, cost)
            continue
        if any_lane(cheaper):  # a whole path
            least = minimum(cost, least)
            for k in range(depth):
                put_real(w, BEST, k, select(cheaper, get_real(w, CHOICES, k), get_real(w, BEST, k)))
        # Only the first choice matters for the last antenna, on either axis: nothing depends on it.
        level += 2 if on_grid and level == 0 else 1
    return least


@borrowing
def _set_centre(w: Workspace, j: int) -> None:
    centre = get(w, column(w, FACTOR, w.transmit), j)
    for k in range(w.transmit - 1, j, -1):  # the newest point last, since the others are ready
        centre = less_product(centre, get(w, column(w, FACTOR, k), j), get(w, POINTS, k))
    put(w, CENTRES, j, centre)


@borrowing
def _next_on_axis(w: Workspace, grid: Any, level: int, is_new: bool) -> Lanes:
    """Take the nearest coordinate not yet tried; return its cost, or infinity if none is left."""
    j, axis = level >> 1, level & 1
    if is_new and axis == 1:
        _set_centre(w, j)
    centre = get_real(w, CENTRES, level)
    if is_new:
        low = high = choice = nearest_level(w, grid, axis, centre)
        distance = coordinate(grid, axis, choice) - centre
    else:
        low, high = get_real(w, TRIED_LOW, level), get_real(w, TRIED_HIGH, level)
        below = select(low > w.zero, centre - coordinate(grid, axis, low - ONE), INFINITY)
        above = coordinate(grid, axis, high + ONE) - centre
        above = select(high + ONE < grid[axis, LEVELS], above, INFINITY)
        low, high = select(below < above, low - ONE, low), select(below < above, high, high + ONE)
        choice, distance = select(below < above, low, high), minimum(below, above)
    put_real(w, TRIED_LOW, level, low)
    put_real(w, TRIED_HIGH, level, high)
    put_real(w, CHOICES, level, choice)
    put_real(w, POINTS, level, coordinate(grid, axis, choice))
    distance = distance * get_real(w, GAINS, j)  # 0 times infinity is NaN, which is never cheaper
    return distance * distance


@borrowing
def _next_point(w: Workspace, alphabet: Alphabet, n0: Lanes, j: int, is_new: bool) -> Lanes:
    """Take the cheapest point not yet tried; return its cost, or infinity if none is left."""
    last_cost, last = get_real(w, LAST_COSTS, j), get_real(w, CHOICES, j)
    if is_new:
        _set_centre(w, j)
        last_cost = w.zero - ONE
    gain = get_real(w, GAINS, j)
    x, y = scaled(get(w, CENTRES, j), gain)
    least, choice, position = w.zero + INFINITY, w.zero, w.zero
    for m in range(len(alphabet.x)):
        dx, dy = fma(-gain, alphabet.x[m], x), fma(-gain, alphabet.y[m], y)
        cost = fma(dx, dx, fma(dy, dy, n0 * alphabet.penalties[m]))
        untried = (cost > last_cost) | ((cost == last_cost) & (position > last))
        cost = select(untried, cost, INFINITY)
        choice = select(cost < least, position, choice)
        least = minimum(cost, least)
        position = position + ONE
    put_real(w, LAST_COSTS, j, least)
    put_real(w, CHOICES, j, choice)
    put(w, POINTS, j, point_at(w, alphabet, choice))
    return least
