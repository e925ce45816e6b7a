"""Files that earlier releases wrote still open, hold what they held, and go on. formats/make.py writes them."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from format_cases import ADDED_IN_VERSION_2, ADDED_IN_VERSION_3, CASES, TEAM, contents, measurements
from study_cases import assert_same_state, crew, play, report

import cpmkit as ck
from cpmkit.beliefs.compression import as_matrix
from cpmkit.beliefs.design import prior_from_ranges
from cpmkit.saving.files import FORMAT_VERSION
from cpmkit.saving.packing import unpack

VERSION_1 = Path(__file__).parent / "formats" / "version-1"
RECORDED = {
    path.with_name(name): known
    for path in sorted(Path(__file__).parent.glob("formats/version-*/knowledge.json"))
    for name, known in json.loads(path.read_text()).items()
}
CONTENTS = {
    path.with_name(name): held
    for path in sorted(Path(__file__).parent.glob("formats/version-*/contents.json"))
    for name, held in json.loads(path.read_text()).items()
}
# Their estimates are averages, which no change of the model may move. Others are fits, or forget.
FITTED = ("sums", "totals", "mixed", "features", "contexts", "situations", "prior", "options", "half_life", "reports")
FITTED += ("sparse", "serving", "GCB", "PEGE", "game", "CBP", "Balaton", "Slate", "positions")
# Version 1 ranked untried elements at random, ignored what the features leave out, trusted a few labels, and took the
# best-looking averages at face value. The tests of their evidence cover these files instead.
REWEIGHED = {"Thompson-sparse", "Thompson-features", "Thompson-game", "commands"}
# Version 2 let a Baseline leave the old plan on less evidence.
CAUTIOUS = {"Thompson-Baseline", "Thompson-rules"}


@pytest.fixture
def restored(request, path, tmp_path):
    """A copy of what a file or a dump holds."""
    if path.suffix != ".sql":
        yield opened(path, tmp_path)
        return
    server = request.getfixturevalue("server")
    server.execute(path.read_text(encoding="utf-8"))
    with ck.Study.open(server.url, name="shop") as study:
        yield study
    server.execute("DROP SCHEMA cpmkit_shop CASCADE")


def opened(path, tmp_path):
    return ck.load(path) if path.suffix == ".learner" else ck.Study.open(shutil.copy(path, tmp_path))


def test_version_1_has_every_case_and_every_kind_of_study():
    stems = {path.stem for path in RECORDED if path.parent.name == "version-1"}
    assert stems == {*CASES, "crew", "sums", "contexts", "commands"} - {*ADDED_IN_VERSION_2, *ADDED_IN_VERSION_3}


@pytest.mark.parametrize("folder", sorted({path.parent for path in CONTENTS}), ids=lambda folder: folder.name)
def test_later_versions_have_them_too(folder):
    studies = {"crew", "sums", "contexts", "commands", "reports", "serving", "merges", "rules", "situations", "server"}
    newer = {*ADDED_IN_VERSION_3} if folder.name == "version-2" else set()
    assert {path.stem for path in CONTENTS if path.parent == folder} == {*CASES, *studies} - newer


@pytest.mark.parametrize("path", CONTENTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_file_opens_whole(path, restored):
    held = dict(CONTENTS[path])
    means, fitted = held.pop("means"), any(word in path.stem for word in FITTED)
    assert_same_state(contents(restored), held)
    assert measurements(restored) == (means and pytest.approx(means, abs=0.05 if fitted else 1e-9))


@pytest.mark.parametrize(
    "path", [each for each in CONTENTS if each.suffix != ".learner"], ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_study_is_the_same_when_its_whole_past_is_replayed(path, restored):
    restored.check()
    first = restored.record(int(restored.history().query("status == 'told'")["id"].iloc[0]))
    accounts, means = contents(restored)["accounts"], measurements(restored)
    assert restored.tell(first.decision, None, replace=True)
    assert restored.tell(first.decision, first.values, counts=first.counts, replace=True)
    assert_same_state(contents(restored)["accounts"], accounts)
    # A replay may identify more, since earlier versions dropped the single values of elements that left.
    after = means and {name: value for name, value in measurements(restored).items() if name in means}
    error = means and max(0.05, *(2 * restored.estimate().sd[int(name)] for name in means))
    assert after == pytest.approx(means, abs=error if means and any(w in path.stem for w in FITTED) else 1e-9)


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_file_holds_its_knowledge_and_goes_on(path, restored, tmp_path, monkeypatch):
    player, known = restored, RECORDED[path]
    assert (player.rounds, [each.id for each in player.pending()]) == (known["rounds"], known["pending"])
    best = [tuple(each) if isinstance(each, list) else each for each in known["best"]]
    comparable = path.parent != VERSION_1 or path.stem not in REWEIGHED
    if path.stem in CAUTIOUS and path.parent.name == "version-2":
        assert player.recommend() in (best, TEAM)
    elif comparable:
        assert player.recommend() == best
    if "payoff" in known and comparable:
        # How evidence is weighed may improve between releases.
        assert (said := player.predict(best)).mean == pytest.approx(known["payoff"], abs=max(said.sd, 0.05))
    if "measured" in known:
        assert np.flatnonzero(np.isfinite(player.estimate().mean)).tolist() == known["measured"]
    if "next" in known:
        if path.parent.name in ("version-1", "version-2"):
            # With the default tuning that wrote the file, it must go on exactly as it would have then.
            monkeypatch.setattr("cpmkit.learners.adversarial.base._CAUTION", 1)
            monkeypatch.setattr("cpmkit.rules.switching._OF_USUAL_STAY", np.inf)
        coming = [items for _, items, _ in play(opened(path, tmp_path), 8, lag=2)]
        assert json.loads(json.dumps(coming)) == known["next"]
    for decision in player.pending():
        report(player, decision)
    assert play(player, 5)[-1][0] == known["rounds"] + 5
    assert player.pending() == []


def stored_belief(path):
    return unpack(path.read_bytes().partition(b"\n")[2], path)["learner"]["state"]["learnt"].get("belief", {})


@pytest.mark.parametrize(
    "path", [each for each in VERSION_1.glob("*.learner") if stored_belief(each)], ids=lambda path: path.stem
)
def test_a_version_1_belief_keeps_all_its_evidence(path):
    """Least squares sees no difference: the squared errors under the old and the new evidence differ by a constant."""
    old, belief = stored_belief(path), ck.load(path).belief
    if "evidence" in old:
        assert np.array_equal([belief.tally[name] for name in ("count", "average", "squares")], old["evidence"][:3])
        return
    assumed, log, rng, differences = belief.assumed, belief.evidence.rows, np.random.default_rng(0), []
    origin = (assumed.prior or prior_from_ranges(assumed))[0]
    for parameters in rng.random((3, len(origin))):
        means = parameters - parameters.mean() + 1 / belief.dim if assumed.one_hot else parameters
        if assumed.features is not None:
            means = np.concatenate([assumed.features @ parameters, parameters, [0]])
        if "gram" in old:
            errors = np.append(parameters - origin, -1)
            before = errors @ old["gram"] @ errors
        else:
            predicted = np.add.reduceat(old["coefficients"] * means[old["elements"]], old["starts"][:-1])
            before = old["scatter"] + old["precision"] @ (predicted - old["value"]) ** 2
        after = log.rows["precision"] @ (as_matrix(log, len(means)) @ means - log.rows["value"]) ** 2
        differences.append(before - after)
    assert differences == pytest.approx([differences[0]] * 3, abs=1e-6)
    assert belief.evidence.history.values + belief.evidence.size >= old["count"]


def test_a_version_1_study_made_by_commands_keeps_every_value(tmp_path):
    study = opened(VERSION_1 / "commands.study", tmp_path)
    seen = study.observations()
    averages = seen.groupby(seen["probe"].str[0])["value"].mean()
    assert len(seen) == 30 + 2 * 9
    assert study.estimate().mean[study.oracle.index(averages.index)] == pytest.approx(averages.to_numpy())


def test_the_past_of_a_version_1_study_can_still_be_replayed(tmp_path):
    study = opened(VERSION_1 / "crew.study", tmp_path)
    history = study.history()
    assert history["status"].value_counts().to_dict() == {"told": 26, "expired": 1, "pending": 1}
    assert history.loc[0, "replaced"] == [[1, 1]]
    study.tell(study.find("first"), [0, 0], replace=True)
    study.migrate(crew())
    seen = study.observations()
    for label, values in seen.groupby(seen["probe"].str[0])["value"]:
        if label in study.oracle.labels:
            assert study.estimate().mean[study.oracle.index([label])[0]] == pytest.approx(values.mean())


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.study")), ids=lambda path: path.stem)
def test_a_version_1_study_takes_the_present_version_with_its_first_change_and_no_sooner(path, tmp_path):
    study = opened(path, tmp_path)
    study.check()
    study.recommend()
    told = study.record(int(study.history().query("status == 'told'")["id"].iloc[-1]))
    assert not study.tell(told.decision, told.values)
    assert not study.migrate(study.oracle).changed
    with suppress(KeyError), study.transaction():
        study.ask()
        raise KeyError
    assert study.path.read_bytes() == path.read_bytes()
    study.ask()
    assert [int.from_bytes(each.read_bytes()[60:64]) for each in (path, study.path)] == [1, FORMAT_VERSION]
    ck.Study.open(study.path).check()
