"""Lets `cpmkit.from_model` read linear Pyomo models."""

import sys
from typing import Any

import cpmkit as ck


@ck.hookimpl
def cpmkit_from_model(model: Any, variables: dict[Any, Any]) -> ck.Problem | None:
    """Take Pyomo's models and blocks. Whoever has one has imported Pyomo, and nobody else need wait for that."""
    blocks = sys.modules.get("pyomo.core.base.block")
    if blocks is None or not isinstance(model, blocks.BlockData):
        return None
    from cpmkit_pyomo.reader import read

    return read(model, variables)
