"""A hub and two spokes of unequal size agree on one decision for many scenarios.

    TIDEWIRE_MEETING=127.0.0.1:7470 mpiexec -n 14 python consensus.py

Scenario s costs weight[s] / 2 * |x - target[s]|^2, so the best x is the weighted mean of the
targets. The hub runs progressive hedging. One spoke makes lower bounds from its multipliers, and
the other upper bounds from its solutions. No group waits for another, and each divides the
scenarios among its own ranks. The hub stops when the bounds meet.
"""

import os

import numpy as np
import numpy.typing as npt

import tidewire
from tidewire import Field

Array = npt.NDArray[np.float64]

HUB, LOWER, UPPER = range(3)
RATIOS = [1, 0.5, 0.25]
SCENARIOS, VARIABLES = 30, 4
RHO, GAP = 2.0, 1e-9

random = np.random.default_rng(1)
WEIGHTS = random.uniform(1, 3, (SCENARIOS, 1))
TARGETS = random.uniform(-5, 5, (SCENARIOS, VARIABLES))


class Cylinder:
    """This rank's group, and its share of the scenarios."""

    def __init__(self, world: tidewire.Group) -> None:
        ends = np.cumsum(tidewire.apportion(RATIOS, world.size))
        self.role = int(np.searchsorted(ends, world.rank, side="right"))
        self.group = world.split(self.role)
        self.own = tidewire.partition(SCENARIOS, self.group.size, self.group.rank)
        self.weights, self.targets = WEIGHTS[self.own], TARGETS[self.own]

    def declare(self) -> list[Field]:
        """Return the fields that this rank writes and reads."""
        sizes, one = [VARIABLES] * SCENARIOS, range(1)
        leads = one if self.group.rank == 0 else None
        if self.role == HUB:
            return [
                Field("multipliers", sizes, writes=self.own),
                Field("solutions", sizes, writes=self.own),
                Field("stop", [1], writes=leads),
                Field("lower", [1], reads=one, team=HUB),
                Field("upper", [1], reads=one, team=HUB),
            ]
        stop = Field("stop", [1], reads=one, team=self.role)
        if self.role == LOWER:
            # The bound holds only for multipliers of one iteration, which sum to zero.
            multipliers = Field("multipliers", sizes, reads=self.own, team=LOWER)
            return [stop, multipliers, Field("lower", [1], writes=leads)]
        # Any point gives an upper bound, so a mix of iterations will do.
        solutions = Field("solutions", sizes, reads=self.own, policy="relaxed")
        return [stop, solutions, Field("upper", [1], writes=leads)]

    def mean(self, values: Array) -> Array:
        """Return the mean over all scenarios, given a row for each of this rank's."""
        parts = self.group.all_gather(values.sum(axis=0).tobytes())
        return np.array([np.frombuffer(part) for part in parts]).sum(axis=0) / SCENARIOS

    def costs(self, x: Array) -> Array:
        """Return a row with the cost of each of this rank's scenarios."""
        return self.weights / 2 * ((x - self.targets) ** 2).sum(axis=1, keepdims=True)


def hub(it: Cylinder, fields: tidewire.Fields) -> None:
    """Iterate until the spokes' bounds meet."""
    multipliers, consensus = np.zeros_like(it.targets), np.zeros(VARIABLES)
    lower, upper, iterations = np.array([-np.inf]), np.array([np.inf]), 0
    while upper[0] - lower[0] > GAP:
        solutions = (it.weights * it.targets - multipliers + RHO * consensus) / (it.weights + RHO)
        consensus = it.mean(solutions)
        multipliers += RHO * (solutions - consensus)
        fields.publish("solutions", solutions)
        iterations = fields.publish("multipliers", multipliers)
        # A read that is not accepted leaves the last bound in place.
        fields.read("lower", lower)
        fields.read("upper", upper)

    if it.group.rank == 0:
        fields.publish("stop", np.ones(1))
        error = np.abs(consensus - (WEIGHTS * TARGETS).sum(axis=0) / WEIGHTS.sum()).max()
        print(f"{iterations} iterations: {lower[0]:.9f} <= cost <= {upper[0]:.9f}")
        if error > 1e-4 or lower[0] > upper[0] + GAP:
            raise SystemExit(f"the consensus is {error} off the known answer")
        print(f"converged to the known answer, within {error:.0e}")


def spoke(it: Cylinder, fields: tidewire.Fields) -> None:
    """Publish bounds until the hub says to stop."""
    source, bound = ("multipliers", "lower") if it.role == LOWER else ("solutions", "upper")
    values, last = np.zeros_like(it.targets), np.array([np.nan])
    while not fields.read("stop", np.zeros(1)):
        is_new = fields.read(source, values)
        if it.role == UPPER:
            value = it.mean(it.costs(it.mean(values)))
        elif is_new:
            x = it.targets - values / it.weights
            value = it.mean(it.costs(x) + (values * x).sum(axis=1, keepdims=True))
        else:
            os.sched_yield()
            continue
        if it.group.rank == 0 and value[0] != last[0]:
            fields.publish(bound, value)
        last = value
    if it.group.rank == 0:
        print(f"the {bound} spoke has {it.group.size} ranks: {fields.diagnostics(source)}")


def main() -> None:
    """Be one rank."""
    with tidewire.Group() as world:
        it = Cylinder(world)
        with tidewire.Fields(world, it.declare()) as fields:
            (hub if it.role == HUB else spoke)(it, fields)


if __name__ == "__main__":
    main()
