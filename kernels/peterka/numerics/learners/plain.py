"""ARX and regression with forgetting, and no other option: the learner of the fast path."""

from typing import Annotated, Any

from peterka.numerics.blocks import lane, lanes_in, opener, parts
from peterka.numerics.jit import entry
from peterka.numerics.lanes import where
from peterka.numerics.learners.audit import audit, end_audit
from peterka.numerics.learners.memory import (
    FactorOutput,
    adopt_fresh_factor,
    capped_weight,
    caution,
    cut_memory,
    keep_share,
    learn_row,
    predict_from,
    review_excitation,
    solve_credible,
    write_factor,
    write_factor_root,
)
from peterka.numerics.stream.calls import SIGNATURE, serve
from peterka.numerics.stream.plant import (
    Plant,
    discount,
    learn,
    linearise,
    predict,
    rescale,
    review,
    write_parameters,
    write_root,
)


class PlainOutput(FactorOutput):
    pass


class PlainPlant(Plant):
    output: Annotated[Any, parts(PlainOutput)]


@predict.of(PlainOutput)
def _predict(out: PlainOutput, plant: Plant, j: int) -> None:
    predict_from(out.factor, out.x, out)


@learn.of(PlainOutput)
def _learn(out: PlainOutput, plant: Plant, j: int) -> None:
    weight = capped_weight(out, plant, where(out.sound == plant.terms, out.weight, 0.0), out.leverage)
    learn_row(out, out.x, out.y, weight, out.blind, plant.forgetting)


@review.of(PlainOutput)
def _review(out: PlainOutput, plant: Plant) -> None:
    beaten = audit(out, plant, out.x, out.y, where(out.sound == plant.terms, out.weight, 0.0), out.square)
    for k in range(lanes_in(out) if beaten else 0):
        if beaten >> k & 1:
            adopt_fresh_factor(lane(out, k), lane(plant, k))
    review_excitation(out, plant)


@discount.of(PlainOutput)
def _discount(out: PlainOutput, plant: Plant) -> None:
    cut_memory(out, plant)


@rescale.of(PlainOutput)
def _rescale(out: PlainOutput, plant: Plant, share: float) -> None:
    keep_share(out, share)
    end_audit(out, plant)


@linearise.of(PlainOutput)
def _linearise(out: PlainOutput, plant: Plant, j: int) -> None:
    solve_credible(out.factor, out.factor.n, caution(out), out.beta)


@write_root.of(PlainOutput)
def _write_root(out: PlainOutput, plant: Plant, j: int, root: Any) -> None:
    write_factor_root(out.factor, out.factor.n, root, plant.stride)


@write_parameters.of(PlainOutput)
def _write_parameters(
    out: PlainOutput, plant: Plant, j: int, theta: Any, std: Any, cov: Any, work: Any, detail: int
) -> None:
    write_factor(
        out.factor, out.factor.n, out.shown, out.noise, plant.parameters, theta, std, cov, work, detail
    )


_open = opener(PlainPlant)


@entry(SIGNATURE, hand_tuned=True)
def serve_plain(address: int, asked: int, job: int, u: float, y: float, t: float, weight: float) -> float:
    return serve(_open(address), asked, job, u, y, t, weight)
