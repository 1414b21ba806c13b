"""One row through a stream: judge, learn, move on, predict. One plant or eight."""

from typing import Any

from peterka.flags import CORRELATED, GAP, UNEXCITED
from peterka.numerics.blocks import lane, lanes_in, part
from peterka.numerics.jit import inline, kernel
from peterka.numerics.lanes import in_lane, larger, smaller, some, sqrt, where
from peterka.numerics.stream.changes import look_for_change
from peterka.numerics.stream.channels import examine_inputs
from peterka.numerics.stream.errors import follow_error, follow_products, follow_repeats, review_errors
from peterka.numerics.stream.faults import GATE, examine
from peterka.numerics.stream.lags import filter_inputs, predict_outputs
from peterka.numerics.stream.plant import Plant, learn, review, slot

REVIEW_ROWS = 16
_LONGEST_GAP = 100  # rows beyond the lags; the plant's state is as good as unknown by then


@inline
def take_row(plant: Plant, u: Any, y: Any, spacing: int, weight: float, learns: bool) -> None:
    """Channel c of the row is at u[c * spacing] and y[c * spacing]."""
    if plant.feedthrough:
        set_inputs(plant, u, spacing)
        predict_outputs(plant)
    measure(plant, y, spacing, weight, learns)
    if not plant.feedthrough:
        set_inputs(plant, u, spacing)
    move_on(plant, 1)
    if not plant.feedthrough:
        predict_outputs(plant)


@inline
def move_on(plant: Plant, rows: int) -> None:
    plant.head = (plant.head - rows * plant.channels) & plant.mask


@kernel
def bridge_gap(plant: Plant, steps: float) -> None:
    """Fill in the rows that were lost before one that is `steps` periods after the last."""
    for _ in range(int(min(steps - 1, plant.depth + _LONGEST_GAP))):
        take_row(plant, plant.nothing, plant.nothing, 0, 1.0, False)
    plant.events = GAP


@kernel
def set_inputs(plant: Plant, u: Any, spacing: int) -> None:
    odd = moved = False
    for i in range(plant.inputs):
        channel, value = plant.first_input + i, u[i * spacing]
        plant.ring[slot(plant, 0, channel)] = value
        odd |= ~((value >= plant.low[channel]) & (value <= plant.high[channel]))
        moved |= abs(value - plant.ring[slot(plant, 1, channel)]) > 0
    plant.still = where(moved, 0.0, plant.still + 1)
    if some(odd):
        for k in range(lanes_in(plant)):
            if in_lane(odd, k):
                examine_inputs(lane(plant, k))
    if plant.first_filtered:
        filter_inputs(plant, 0)


@kernel
def hold_inputs(plant: Plant) -> None:
    """Until the inputs at lag 0 are known, they are taken as held."""
    for channel in range(plant.first_input, plant.first_input + plant.inputs):
        plant.ring[slot(plant, 0, channel)] = plant.ring[slot(plant, 1, channel)]
    if plant.first_filtered:
        filter_inputs(plant, 0)


@inline
def note_prediction(out: Any) -> None:
    out.said, out.said_std, out.said_dof = out.pred, sqrt(out.variance), out.dof


@kernel
def measure(plant: Plant, y: Any, spacing: int, weight: float, learns: bool) -> None:
    """Take the outputs at lag 0."""
    odd = plant.restless > 0
    for j in range(plant.outputs):
        out, value = part(plant.output, j), y[j * spacing]
        note_prediction(out)
        out.y = out.measured = plant.ring[slot(plant, 0, j)] = value
        out.innovation = error = value - out.pred
        out.weight, out.counts = (weight, 1.0) if learns and weight > 0 else (0.0, 0.0)
        odd |= ~((value >= plant.low[j]) & (value <= plant.high[j]) & (out.blind == 0))
        if plant.guarded:
            odd |= ~(error * error * max(weight, 1.0) <= GATE * out.variance)
            odd |= (value == out.last) & (out.repeats >= out.most_repeats)
        else:
            odd |= ~(abs(error) < 1e150)
    if some(odd):
        for k in range(lanes_in(plant)):
            if in_lane(odd, k):
                examine(lane(plant, k), weight)

    for j in range(plant.outputs):
        out = part(plant.output, j)
        out.given_weight = weight
        out.inflation = 1.0 / weight + out.leverage
        out.square = out.innovation * out.innovation / out.inflation
        if plant.guarded:
            follow_repeats(out)
        learn(out, plant, j)
        far = (out.leverage > out.most_leverage) & (out.weight > 0)
        if some(far):
            out.most_leverage = where(far, smaller(4 * out.most_leverage, 1e30), out.most_leverage)
        follow_error(plant, out)
    if plant.outputs > 1:
        follow_products(plant)
    plant.row += 1
    if plant.row % REVIEW_ROWS == 0:
        _review(plant)


@kernel
def _review(plant: Plant) -> None:
    unexcited = correlated = 0.0
    for j in range(plant.outputs):
        out = part(plant.output, j)
        review_errors(plant, j)
        review(out, plant)
        if plant.guarded:
            look_for_change(plant, j)
        unexcited, correlated = larger(out.unexcited, unexcited), larger(out.correlated, correlated)
    plant.standing = unexcited * UNEXCITED + correlated * CORRELATED
