"""Generalized assignment for cpmkit. Its formulation alone buys every MILP backend."""

from collections.abc import Hashable, Iterable
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

import cpmkit as ck

Names = Iterable[Hashable] | int | None


class GeneralizedAssignment(ck.Problem):
    """Give each job to one agent, within the agents' capacities. The elements are `(agent, job)` pairs, row by row.

    Args:
        sizes: One row per agent: how much of its capacity each job would take.
        capacities: One number per agent.
        agents: The agents' names. By default, their positions.
        jobs: The jobs' names, likewise.
    """

    def __init__(self, sizes: ArrayLike, capacities: ArrayLike, *, agents: Names = None, jobs: Names = None) -> None:
        # Each argument is kept under its own name, which is all that ck.save needs.
        self.sizes = ck.as_floats(sizes, "sizes", shape=(None, None)).copy()
        rows, columns = self.sizes.shape
        self.agents = ck.Labels(rows if agents is None else agents, "agents")
        self.jobs = ck.Labels(columns if jobs is None else jobs, "jobs")
        if (named := (len(self.agents), len(self.jobs))) != self.sizes.shape:
            raise ck.InputError(
                f"sizes has shape {self.sizes.shape}, not {named}. Give a row per agent, a column per job."
            )
        if hasattr(sizes, "iloc"):
            # A DataFrame goes by name along both sides.
            sizes = sizes.apply(ck.by_label, args=(self.agents, "sizes"), result_type="expand")  # type: ignore[union-attr]
        self.sizes = ck.as_floats(ck.by_label(sizes, self.jobs, "sizes", axis=1), "sizes").copy()
        ordered = ck.by_label(capacities, self.agents, "capacities")
        self.capacities = ck.as_floats(ordered, "capacities", shape=(rows,)).copy()
        pairs = product(self.agents, self.jobs)
        super().__init__(pairs, min_size=columns, max_size=columns, log_count=columns * np.log(rows))

    def formulation(self) -> ck.Formulation:
        """Return one constraint for each job and one for each agent."""
        model = ck.Formulation(self.dim)
        pairs = np.arange(self.dim).reshape(self.sizes.shape)
        for of_job in pairs.T:
            model.add(of_job, lower=1, upper=1)
        for of_agent, sizes, capacity in zip(pairs, self.sizes, self.capacities, strict=True):
            model.add(of_agent, sizes, upper=capacity)
        return model

    @classmethod
    def from_file(cls, path: str | Path, *, instance: int = 1, maximise: bool = False) -> ck.Instance[Self]:
        """Read an OR-Library file. `instance` counts from 1; `maximise` says that its costs are profits."""
        instances = _instances(Path(path))
        if (number := ck.as_count(instance, "instance")) > len(instances):
            raise ck.InputError(f"instance is {number}, but {path} holds {len(instances)}.")
        costs, sizes, capacities = instances[number - 1]
        return ck.Instance(cls(sizes, capacities), -costs if maximise else costs, maximise)


def _instances(path: Path) -> list[tuple[ck.Floats, ck.Floats, ck.Floats]]:
    try:
        rest = ck.as_floats(np.array(path.read_text(encoding="utf-8-sig").split(), dtype=np.float64), "numbers")
        if len(rest) < 2:
            raise ValueError("it is empty")
        # A file of several instances starts with their count.
        single = len(rest) == 2 + rest[0] * (2 * rest[1] + 1)
        count, rest = (1, rest) if single else (int(rest[0]), rest[1:])
        found = []
        for _ in range(count):
            agents, jobs = ck.as_count(rest[0], "agents"), ck.as_count(rest[1], "jobs")
            costs, sizes, capacities, rest = np.split(rest[2:], np.cumsum([agents * jobs, agents * jobs, agents]))
            found.append((costs, sizes.reshape(agents, jobs), capacities.reshape(agents)))
        if len(rest):
            raise ValueError(f"{len(rest):,} numbers are left over")
    except (ValueError, IndexError, OverflowError) as error:
        layout = "the numbers of agents and jobs, then costs, sizes and capacities"
        raise ck.InputError(f"{path} is no OR-Library assignment file ({error}). It must hold {layout}.") from None
    return found


@ck.hookimpl
def cpmkit_problems() -> list[type[ck.Problem]]:
    return [GeneralizedAssignment]
