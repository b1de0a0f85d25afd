"""Prices each step again from its sensitivity and scale, and adds them up, with OpenDP."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dpbeam.audit import laws
from dpbeam.audit.findings import Fault, Finding
from dpbeam.audit.tape import Limits, StepId, id_of, title_of
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Ledger, Step

SLACK = 1 + 1e-6
"""For rounding, in two programs that work out the same figure."""


class Claim(NamedTuple):
    """That `steps` cost no more than this."""

    epsilon: float
    delta: float
    steps: tuple[Step, ...]


class Cost(NamedTuple):
    rho: float = 0.0
    epsilon: float = 0.0
    delta: float = 0.0


@functools.cache
def opendp() -> Any:
    try:
        import opendp.prelude as library
    except ImportError:
        raise UserError(
            "The audit checks the accounting with OpenDP, which is not installed. "
            "Install it with: pip install 'dpbeam[audit]'"
        ) from None
    library.enable_features("contrib")
    return library


def _counts() -> Any:
    return opendp().vector_domain(opendp().atom_domain(T="i64"))


def _gaussian(scale: float) -> Any:
    return opendp().m.make_gaussian(_counts(), opendp().l2_distance(T=float), scale)


def epsilon_of(rho: float, delta: float) -> float:
    if not rho or delta <= 0:
        return math.inf if rho else 0.0
    measurement = opendp().c.make_zCDP_to_approxDP(_gaussian(1 / math.sqrt(2 * rho)))
    return measurement.map(1.0).epsilon(delta)


def is_local(step: Step) -> bool:
    """Whether it randomises single cells. Its ε is then checked against the tape."""
    kinds = step.mechanism.split(" and ")
    return all(kind == "randomized_response" or kind.startswith("bounded_") for kind in kinds)


@functools.lru_cache(maxsize=4_096)
def _noise_cost(law: str, sensitivity: float, scale: float) -> Cost:
    dp = opendp()
    if law == "gaussian":
        return Cost(rho=_gaussian(scale).map(float(sensitivity)))
    if law == "laplace":
        laplace = dp.m.make_laplace(_counts(), dp.l1_distance(T="i64"), scale)
        return Cost(epsilon=laplace.map(math.ceil(sensitivity)))
    metric, measure = dp.linf_distance(T="i64"), dp.zero_concentrated_divergence()
    selection = dp.m.make_noisy_max(_counts(), metric, measure, scale)
    return Cost(rho=selection.map(math.ceil(sensitivity)))


def _chance(tail: laws.Tail, least: int, scale: float) -> float:
    return tail(least, scale) if least > 0 else 1.0


def cost_of(step: Step, limits: Limits | None) -> Cost | None:
    """None for a mechanism that the audit does not know."""
    figures, threshold = (step.sensitivity, step.scale), step.threshold or 0
    match step.mechanism:
        case "discrete_gaussian" | "discrete_laplace" | "exponential":
            return _noise_cost(step.mechanism.removeprefix("discrete_"), *figures)
        case "gaussian_thresholding" if limits:
            groups, weight, values, floor = limits
            one = _chance(laws.gaussian_tail, threshold - (floor - 1 + weight), step.scale)
            return _noise_cost("gaussian", *figures)._replace(delta=groups * values * one)
        case "laplace_thresholding":
            most = math.ceil(step.sensitivity)
            one = _chance(laws.laplace_tail, threshold - most, step.scale)
            return _noise_cost("laplace", *figures)._replace(delta=most * one)
        case "sampling_and_suppression":
            return Cost(0, step.epsilon, laws.crowd_delta(threshold, step.scale, step.epsilon))
    return Cost(epsilon=step.sensitivity / step.scale) if is_local(step) else None


def total_of(claim: Claim) -> float:
    """The ε that the steps come to, at the claim's δ."""
    rho, epsilon, delta = (math.fsum(getattr(s, n) for s in claim.steps) for n in Cost._fields)
    if delta > claim.delta * SLACK:
        return math.inf
    return epsilon + epsilon_of(rho, claim.delta - delta)


def check_claim(claim: Claim, limits: Mapping[StepId, Limits]) -> Iterator[Finding]:
    for step in claim.steps:
        title, cost = title_of(id_of(step)), cost_of(step, limits.get(id_of(step)))
        if cost is None:
            yield Finding(Fault.UNKNOWN, f"{title} is of the kind {step.mechanism!r}")
            continue
        for name, own in cost._asdict().items():
            if own > (stated := getattr(step, name)) * SLACK:
                text = f"{title} states {name} = {stated:.6g}, and costs {own:.6g}"
                yield Finding(Fault.ACCOUNTING, text)
    if (total := total_of(claim)) > claim.epsilon * SLACK:
        text = f"the steps come to ε = {total:.6g} at δ = {claim.delta:g}, not {claim.epsilon:.6g}"
        yield Finding(Fault.ACCOUNTING, text)


def check_budgets(ledger: Ledger, claim: Claim) -> Iterator[Finding]:
    """Steps are chosen adaptively. So the budgets that they stay within must fit the claim too."""
    budgets = Cost(ledger.rho, ledger.pure_epsilon, ledger.threshold_delta)
    for name, budget in budgets._asdict().items():
        if math.fsum(getattr(step, name) for step in ledger.steps) > budget * SLACK:
            yield Finding(Fault.ACCOUNTING, f"the steps pass the ledger's budget for {name}")
    whole = Step(stage="", name="", mechanism="", sensitivity=0, scale=0, **budgets._asdict())
    if (total := total_of(claim._replace(steps=(whole,)))) > claim.epsilon * SLACK:
        text = f"the ledger's budgets come to ε = {total:.6g}, not {claim.epsilon:.6g}"
        yield Finding(Fault.ACCOUNTING, text)
