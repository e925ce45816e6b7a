"""Files that earlier releases wrote still open, hold what they held, and go on. formats/make.py writes them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from format_cases import CASES
from study_cases import answer, crew, play

import cpmkit as ck

RECORDED = {
    path.with_name(name): known
    for path in sorted(Path(__file__).parent.glob("formats/version-*/knowledge.json"))
    for name, known in json.loads(path.read_text()).items()
}


def opened(path, tmp_path):
    return ck.load(path) if path.suffix == ".learner" else ck.Study.open(shutil.copy(path, tmp_path))


def test_version_1_has_every_case_and_every_kind_of_study():
    stems = {path.stem for path in RECORDED if path.parent.name == "version-1"}
    assert stems == {*CASES, "crew", "sums", "contexts", "commands"}


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_file_holds_its_knowledge_and_goes_on(path, tmp_path):
    player, known = opened(path, tmp_path), RECORDED[path]
    assert (player.rounds, [each.id for each in player.pending()]) == (known["rounds"], known["pending"])
    assert json.loads(json.dumps(player.recommend())) == known["best"]
    if "payoff" in known:
        # How evidence is weighed may improve between releases.
        assert player.predict(player.recommend()).mean == pytest.approx(known["payoff"], abs=0.05, nan_ok=True)
    if "measured" in known:
        assert np.flatnonzero(np.isfinite(player.estimate().mean)).tolist() == known["measured"]
    if "next" in known:
        coming = [items for _, items, _ in play(opened(path, tmp_path), 8, lag=2)]
        assert json.loads(json.dumps(coming)) == known["next"]
    for decision in player.pending():
        player.tell(decision, answer(decision))
    assert play(player, 5)[-1][0] == known["rounds"] + 5
    assert player.pending() == []


def test_the_past_of_a_version_1_study_can_still_be_replayed(tmp_path):
    study = opened(Path(__file__).parent / "formats" / "version-1" / "crew.study", tmp_path)
    history = study.history()
    assert history["status"].value_counts().to_dict() == {"told": 26, "expired": 1, "pending": 1}
    assert history.loc[0, "replaced"] == [[1, 1]]
    study.tell(study.find("first"), [0, 0], replace=True)
    study.migrate(crew())
    seen = study.observations()
    for label, values in seen.groupby(seen["probe"].str[0])["value"]:
        if label in study.oracle.labels:
            assert study.predict([label]).mean == pytest.approx(values.mean())
