"""The area under the ROC of two classes."""

import functools
import math

from fastinfer.roc._piece import Piece
from fastinfer.roc._pieces import COUNTING, SORTING, Pieces, area_at_once
from fastinfer.roc._sample import Sample

_NARROWEST = 1e-300  # so that a width cannot underflow to zero


def area(sample: Sample, limit: float, workers: int | None) -> float:
    """Return the area up to a false-positive rate of `limit`, standardised as by McClish."""
    if limit == 1 and (whole := area_at_once(sample)) is not None:
        return whole
    pieces = Pieces(sample, workers, sample.weights)
    if limit == 1 and sample.weights is None:
        return sum(pieces.map(_twice_wins, COUNTING)) / (2 * pieces.negatives * pieces.positives)
    height = min(_mean_height(sample, pieces, limit), 1.0)
    return height if limit == 1 else (1 + (height - limit / 2) / (1 - limit / 2)) / 2


def _twice_wins(piece: Piece) -> int:
    return piece.twice_wins() + 2 * piece.true_above * piece.negatives


def _mean_height(sample: Sample, pieces: Pieces, limit: float) -> float:
    """Return the curve's mean height up to `limit`, from only the pieces that reach there."""
    weighted, scale = sample.weights is not None, sample.weight_scale
    sizes = pieces.sizes(scale)
    all_false = all_true = 0.0
    for false, true in sizes:
        all_false, all_true = all_false + false, all_true + true
    sample.require_classes(all_false, all_true)
    width = max(limit * all_false, min(all_false, _NARROWEST))
    twice_area = false_above = true_above = 0.0
    whole = 0
    cut = functools.partial(Piece.weighted_wins, scale=scale) if weighted else _top_wins
    for false, true in sizes:
        if false_above + false > width:
            piece, room = pieces.pieces[whole], width - false_above
            twice_area += piece.interruptibly(functools.partial(cut, room=room))
            twice_area += 2 * true_above * room
            break
        twice_area += 2 * true_above * false
        false_above, true_above, whole = false_above + false, true_above + true, whole + 1
    if weighted:
        twice_area += sum(pieces.map(lambda piece: piece.weighted_wins(scale), SORTING, whole))
    elif whole:
        twice_area += sum(pieces.map(Piece.twice_wins, COUNTING, whole))
    return twice_area / width / (2 * all_true)


def _top_wins(piece: Piece, room: float) -> float:
    """Return `twice_wins` for the greatest `room` negatives, cutting straight through a tie."""
    kept = math.floor(room)
    _, (false, false_tied), (true, true_tied) = piece.cut(kept)
    wins = Piece(piece.scores[piece.negatives - kept :], kept).twice_wins()
    wins -= (kept - false) * (2 * true + true_tied)  # those of the kept that are in the tie
    return wins + (room - false) * (2 * true + true_tied * (room - false) / false_tied)
