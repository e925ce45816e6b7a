import uuid
from typing import NamedTuple

import pytest

import cpmkit as ck


class Place(NamedTuple):
    """Where one study may be kept."""

    path: object
    name: str | None = None

    def create(self, learner, **options):
        return ck.Study.create(self.path, learner, name=self.name, **options)

    def open(self, **options):
        return ck.Study.open(self.path, name=self.name, **options)


@pytest.fixture
def on_server(server):
    return Place(server.url, f"""Zoë's "shop"; 50%s ? {uuid.uuid4().hex[:12]}""")


@pytest.fixture
def in_file(tmp_path):
    return Place(tmp_path / "study")


@pytest.fixture(params=["in_file", "on_server"])
def place(request):
    return request.getfixturevalue(request.param)
