"""`Auto` as a learner: the average predicts, and the shown member gives the parameters."""

import math
from typing import Annotated, Any

from peterka.numerics.averaging.bank import (
    AutoOutput,
    complete_lanes,
    cut_lane,
    fill_marks,
    fill_pool,
    find_terms,
    learn_lanes,
    reduce_row,
    rescale_lane,
)
from peterka.numerics.averaging.choice import (
    LEAST_ROWS,
    review_choice,
    shown_bank,
    strict_order,
    write_log_odds,
)
from peterka.numerics.averaging.delays import SCAN_FORGETTING, SCAN_TERMS, review_delays
from peterka.numerics.averaging.weights import SLOW_ROWS, average, count_misses, score
from peterka.numerics.blocks import Number, lane, opener, part, parts
from peterka.numerics.cells import floats_at, vectors_at
from peterka.numerics.factor import VAST
from peterka.numerics.jit import entry, inline, kernel
from peterka.numerics.lanes import LANES, fma, where
from peterka.numerics.learners.memory import (
    credible_prediction,
    hold_idle_pivots,
    solve_credible,
    write_factor,
    write_factor_root,
)
from peterka.numerics.stream.calls import SIGNATURE, serve
from peterka.numerics.stream.estimates import COVARIANCE, PREDICTION, THETA, write_estimate
from peterka.numerics.stream.plant import (
    Plant,
    discount,
    learn,
    linearise,
    predict,
    relies_on,
    rescale,
    review,
    shown_error,
    shown_prediction,
    slot,
    write_parameters,
    write_root,
)

# What may be asked besides all that is in stream/calls.py.
BRIEF_ESTIMATE, MEMBERS = 64, 65
_NEGLIGIBLE = 0.05  # deviations; an exact model's rounding errors are smaller, and need not be random
_LONG_OUTAGE = 5
_SCAN_PICKS = SCAN_TERMS * LANES


class AutoPlant(Plant):
    revision: Number  # counts the changes of what is shown
    output: Annotated[Any, parts(AutoOutput)]


@predict.of(AutoOutput)
def _predict(out: AutoOutput, plant: Plant, j: int) -> None:
    _predict_members(out, plant, j)


@kernel
def _predict_members(out: AutoOutput, plant: Plant, j: int) -> None:
    fill_pool(out, plant, j)
    reduce_row(out.members, out.pool, out.picks)
    # The stand-ins of a long outage say little about how the plant came out of it.
    needed = out.reach[(int(out.shown_size) - 1) * LANES + int(out.shown_lane)]
    average(out, plant.ring[slot(plant, 1, j)], max(out.fresh, needed))
    out.blind = 0 < shown_bank(out).blind <= out.shown_size
    f, leverage = shown_bank(out).factor, 0.0
    for i in range(int(out.shown_size)):
        leverage = fma(f.xi[i] * f.xi[i], f.p[i], leverage)
    out.shown_pred, out.shown_leverage = credible_prediction(f, int(out.shown_size), out.noise), leverage
    find_terms(out, plant, out.picks + int(out.shown_lane), int(out.shown_size), out.shown)


@learn.of(AutoOutput)
def _learn(out: AutoOutput, plant: Plant, j: int) -> None:
    if out.weight > 0:
        _learn_members(out, plant, j)
    out.outage = out.outage + 1 if plant.marks[slot(plant, 0, j)] else 0.0
    out.fresh = 0.0 if out.outage >= _LONG_OUTAGE else out.fresh + 1


@kernel
def _learn_members(out: AutoOutput, plant: Plant, j: int) -> None:
    weight, marked = out.weight, plant.unsettled > 0
    if marked:
        fill_marks(out, plant, j)
        weight = where(
            complete_lanes(out.members, out, out.picks, out.order, strict_order(out)), out.weight, 0.0
        )
        # An ARX lane goes on at once: it may be all that can learn between outages.
        oldest = out.reach.chunk[(out.members.factor.n - 1) * LANES]
        weight = where((oldest > out.fresh) & (out.delayed.chunk[0] == 0), 0.0, weight)
    if out.innovation == out.innovation and out.fresh > 0:
        score(out, plant.ring[slot(plant, 1, j)])
    if out.counts > 0:
        count_misses(out)
    if out.release > 0:
        _release_constants(out)
    learn_lanes(out.members, out, plant, weight, out.forgetting.chunk[0])
    for b in range(out.scan_banks):
        scan, picks = part(out.scans, b), out.scan_picks + b * _SCAN_PICKS
        if marked:
            weight = where(complete_lanes(scan, out, picks, out.scan_order, 1.0), out.weight, 0.0)
        reduce_row(scan, out.pool, picks)
        learn_lanes(scan, out, plant, weight, SCAN_FORGETTING)


@kernel
def _release_constants(out: AutoOutput) -> None:
    for k in range(LANES):
        if out.delayed[k] > 0 or out.release >= VAST:
            lane(out.members, k).release = out.release
    for b in range(out.scan_banks):
        part(out.scans, b).release = out.release
    out.release = 0.0


@review.of(AutoOutput)
def _review(out: AutoOutput, plant: AutoPlant) -> None:
    hold_idle_pivots(out.members, True)
    for b in range(out.scan_banks):
        hold_idle_pivots(part(out.scans, b), True)
    plant.revision += review_delays(out, plant.inputs if out.scan_banks else 0)
    plant.revision += review_choice(out)
    bank, idle = shown_bank(out), False
    for i in range(int(out.shown_size)):
        idle |= bank.excited[i] == 0
    if out.scored < SLOW_ROWS and bank.residuals >= LEAST_ROWS and out.floor < bank.level < 0.5 * out.noise:
        # The first errors came from members that knew little, and would widen the intervals for long.
        out.noise_count = min(out.noise_count, bank.residuals)
        out.noise, out.noise_sum = bank.level, bank.level * out.noise_count
    out.unexcited = idle and out.rows > 0 and bank.samples > 1


@relies_on.of(AutoOutput)
def _relies_on(out: AutoOutput, plant: Plant, term: int) -> bool:
    for i in range(int(out.shown_size)):
        if out.shown[i] == term:
            return out.order[i * LANES + int(out.shown_lane)] <= strict_order(out)
    return False


@shown_prediction.of(AutoOutput)
def _shown_prediction(out: AutoOutput) -> tuple[Any, Any]:
    return out.shown_pred, out.variance + out.noise * out.shown_leverage


@shown_error.of(AutoOutput)
def _shown_error(out: AutoOutput, z: Any, most: float) -> Any:
    """The average soon follows a change by itself, but the shown member must be told of it."""
    own = (out.y - out.shown_pred) / math.sqrt(out.noise * out.inflation)
    return min(max(own, -most), most) if z != 0 and abs(own) > _NEGLIGIBLE else 0.0


@discount.of(AutoOutput)
def _discount(out: AutoOutput, plant: Plant) -> None:
    """The lanes that start at lag 1 keep their memory, so a false alarm costs the prediction little."""
    for k in range(LANES):
        if out.delayed[k] > 0:
            cut_lane(lane(out.members, k), out, plant, out.picks + k)
        for b in range(out.scan_banks):
            cut_lane(lane(part(out.scans, b), k), out, plant, out.scan_picks + b * _SCAN_PICKS + k)


@rescale.of(AutoOutput)
def _rescale(out: AutoOutput, plant: Plant, share: float) -> None:
    for k in range(LANES):
        rescale_lane(lane(out.members, k), share)
        for b in range(out.scan_banks):
            rescale_lane(lane(part(out.scans, b), k), share)
    out.scored = 0.0


@linearise.of(AutoOutput)
def _linearise(out: AutoOutput, plant: Plant, j: int) -> None:
    f, size = shown_bank(out).factor, int(out.shown_size)
    solve_credible(f, size, out.noise, out.spare)
    _fill(out.beta, plant.terms, 0.0)
    for i in range(size):
        out.beta[int(out.shown[i])] = out.spare[i]


@write_root.of(AutoOutput)
def _write_root(out: AutoOutput, plant: Plant, j: int, root: Any) -> None:
    f, size = shown_bank(out).factor, int(out.shown_size)
    _fill(root, plant.parameters * plant.stride, 0.0)
    write_factor_root(f, size, root, plant.stride)
    for k in range(size):
        row = root + k * plant.stride
        for i in range(size):
            out.spare[i], row[i] = row[i], 0.0
        for i in range(size):
            row[int(out.shown[i])] = out.spare[i]


@write_parameters.of(AutoOutput)
def _write_parameters(
    out: AutoOutput, plant: Plant, j: int, theta: Any, std: Any, cov: Any, work: Any, detail: int
) -> None:
    n = plant.parameters
    _fill(theta, n, 0.0)
    _fill(std, n if detail > THETA else 0, 0.0)
    _fill(cov, n * n if detail == COVARIANCE else 0, 0.0)
    write_factor(
        shown_bank(out).factor, int(out.shown_size), out.shown, out.noise, n, theta, std, cov, work, detail
    )


@inline
def _fill(cells: Any, count: int, value: float) -> None:
    for i in range(count):
        cells[i] = value


@kernel
def _write_brief_estimate(plant: Plant, flat: Any) -> None:
    """As `write_estimate`, but the covariance is of the shown terms alone, in the order of the names.

    Each output's is padded with zeros to the size of the largest.
    """
    write_estimate(plant, flat, PREDICTION)
    outputs, n, most = plant.outputs, plant.parameters, 0
    for j in range(outputs):
        most = max(most, int(part(plant.output, j).shown_size))
    theta = flat + outputs * (6 + outputs)
    std, cov = theta + outputs * n, theta + 2 * outputs * n
    own = cov + outputs * most * most
    _fill(theta, outputs * (2 * n + most * most), 0.0)
    for j in range(outputs):
        out = part(plant.output, j)
        size, ranks = int(out.shown_size), out.spare
        for i in range(size):
            ranks[i] = 0.0
            for k in range(size):
                ranks[i] += out.shown[k] < out.shown[i]
        f, own_cov = shown_bank(out).factor, cov + j * most * most
        write_factor(f, size, ranks, out.noise, most, own, own + most, own_cov, own + 2 * most, COVARIANCE)
        for i in range(size):
            place, rank = j * n + int(out.shown[i]), int(ranks[i])
            theta[place], std[place] = own[rank], own[most + rank]


@kernel
def _write_members(plant: Plant, table: Any) -> None:
    """[output][log odds, weight][member][lane]"""
    for j in range(plant.outputs):
        out = part(plant.output, j)
        count = out.members.factor.n + 1
        write_log_odds(out, table + 2 * j * count)
        for s in range(count):
            table[(2 * j + 1) * count + s] = out.members.share[s]


_open = opener(AutoPlant)


@entry(SIGNATURE, hand_tuned=True)
def serve_auto(address: int, asked: int, job: int, u: float, y: float, t: float, weight: float) -> float:
    plant = _open(address)
    if asked == BRIEF_ESTIMATE:
        _write_brief_estimate(plant, floats_at(job))
    elif asked == MEMBERS:
        _write_members(plant, vectors_at(job))
    else:
        return serve(plant, asked, job, u, y, t, weight)
    return 0.0
