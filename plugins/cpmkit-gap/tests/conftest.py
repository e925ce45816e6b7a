from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def optima():
    """The folder of published instances, which may not be copied into the project."""
    folder = Path(__file__).resolve().parents[4] / "shared" / "data" / "optima"
    if not folder.is_dir():
        pytest.skip("the public data sets are not at ../shared/data")
    return folder
