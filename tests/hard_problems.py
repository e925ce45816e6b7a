"""Problems that only a formulation describes, as a plugin's would, and problems that no solver finishes."""

import numpy as np

import cpmkit as ck


class Stated(ck.Problem):
    """A problem made of `dim` and a function that fills in a `Formulation`."""

    def __init__(self, dim, fill):
        super().__init__(dim)
        self.fill = fill

    def formulation(self):
        model = ck.Formulation(self.dim)
        self.fill(model)
        return model


def market_split(*, slack, continuous=False):
    """Cornuéjols and Dawande's equations, which defeat branch and bound, with weights that make the search long.

    With `slack`, the rows are inequalities: choosing nothing is an action, but proving the best is as hard.
    """
    matrix = np.random.default_rng(0).integers(0, 100, (8, 70)).astype(float)
    half = matrix.sum(axis=1) // 2
    program = ck.BinaryProgram(matrix, -np.inf if slack else half, half)

    def with_a_continuous_column(model):
        model.add_rows(program.matrix, lower=program.lower, upper=program.upper)
        model.add([0, *model.add_columns(1)], [0.5, -1], upper=0)

    return Stated(70, with_a_continuous_column) if continuous else program, -matrix.sum(axis=0)
