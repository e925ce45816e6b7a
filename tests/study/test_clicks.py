"""Clicks in a study: told by label, one at a time, late, and from the manual's web app."""

import asyncio
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.study.replay.timeline import Timeline

ITEMS = ["kettle", "lamp", "mug", "rug", "vase"]
MODELS = [ck.Cascade(), ck.PositionBias([1, 0.5, 0.25]), ck.SemiBandit()]


def shop(feedback, items=ITEMS, kind=ck.Thompson):
    return kind(ck.make_oracle(ck.Slate(items, 3), feedback=feedback, outcomes=ck.Rewards()), seed=0)


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])
@pytest.mark.parametrize("feedback", MODELS, ids=repr)
def test_late_clicks_need_no_replay_and_teach_what_prompt_ones_do(feedback, kind, in_file, monkeypatch):
    twin, rng = shop(feedback, kind=kind), np.random.default_rng(0)
    with in_file.create(twin) as study, monkeypatch.context() as patch:
        patch.delattr(Timeline, "_replay")
        batch = study.ask_many(40)
        assert batch == twin.ask_many(40)
        study.expire(batch[10:], value=0)
        for decision in batch:
            clicked = [item for item in decision.items if rng.random() < 0.3]
            twin.tell(decision.id, clicked=clicked)
            assert study.tell(decision, clicked=clicked[-1:])
            for item in clicked[::-1]:
                study.tell(decision, clicked=[item])
        with in_file.open() as other:
            for each in (study, other):
                np.testing.assert_allclose(each.estimate().mean, twin.estimate().mean, atol=1e-12)
                np.testing.assert_allclose(each.estimate().sd, twin.estimate().sd, rtol=1e-6)


def test_a_cascade_keeps_its_checks_across_a_migration(in_file):
    with in_file.create(shop(ck.Cascade())) as study:
        silent, waiting, parted = study.ask_many(3)
        study.expire([silent], value=0)
        study.migrate(ck.Slate(["oven", *ITEMS[::-1]], 3))
        study.tell(parted, [1, None, None])
        for decision, values in [(waiting, [1, 0, 0]), (parted, [None, 0, None])]:
            with pytest.raises(ck.FeedbackError, match=r"below|above|first 1"):
                study.tell(decision, values)
        study.tell(waiting, clicked=waiting.items[1:])
        study.tell(silent, [1, None, None])
        assert study.history()["values"].tolist() == [[1, None, None], [0, 1, None], [1, None, None]]
        study.tell(waiting, clicked=[], replace=True)
        assert study.record(waiting).values == [0, 0, 0]


@pytest.mark.parametrize("feedback", MODELS[:2], ids=repr)
def test_an_item_that_returns_finds_the_others_as_they_were(feedback, in_file):
    rng = np.random.default_rng(0)
    with in_file.create(shop(feedback)) as study:
        for items in (ITEMS[1:], ITEMS):
            for decision in study.ask_many(30):
                study.tell(decision, clicked=[item for item in decision.items if rng.random() < 0.2])
            before = study.estimate().mean[-4:]
            study.migrate(ck.Slate(items, 3))
        np.testing.assert_allclose(study.estimate().mean[1:], before)


def test_a_live_control_compares_chances_of_a_click(in_file):
    rng, appeal = np.random.default_rng(0), dict(zip(ITEMS, [0.02, 0.02, 0.02, 0.6, 0.6], strict=True))
    with in_file.create(shop(ck.Cascade())) as study:
        study.control(ITEMS[2::-1], share=0.3)
        for _ in range(4):
            with study.transaction():
                for decision in study.ask_many(50):
                    study.tell(decision, clicked=[item for item in decision.items if rng.random() < appeal[item]])
        rounds, gain = study.history(), study.gain()
    chance = rounds["items"].map(lambda items: 1 - np.prod([1 - appeal[item] for item in items]))
    old = rounds["controlled"].eq(True)
    assert all(items == ITEMS[2::-1] for items in rounds["items"][old])
    assert 0 < gain.low < chance[~old].mean() - chance[old].mean() < gain.high <= 1


def test_the_manuals_service_records_its_visits_clicks_and_bills(server, monkeypatch):
    async def visit(names):
        async with names["lifespan"](names["app"]):
            shown = [await names["show"](region) for region in "abab"]
            await names["click"](shown[0]["visit"], shown[0]["items"][1])
        return shown

    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
    monkeypatch.setenv("SHOP_DATABASE", server.url)
    for setting in ("gc.freeze", "sys.setswitchinterval"):
        monkeypatch.setattr(setting, lambda *_: None)
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), names := {})
    shown = asyncio.run(visit(names))
    with ck.Study.open(server.url, name="shop") as study:
        assert study.record(shown[0]["visit"]).values == [0, 1, 0, 0, 0]
        assert study.standing()[0].figures["spent"] == pytest.approx(sum(each["cost"] for each in shown))
    server.execute("DROP SCHEMA cpmkit_shop CASCADE")


def test_zeros_that_wait_for_late_clicks_are_no_fall(tmp_path):
    held, lag = 0, 15
    for seed in range(6):
        rng = np.random.default_rng(seed)
        products = rng.normal(size=(30, 3))
        rates, clicks = 1 / (1 + np.exp(2.5 - 0.6 * products[:, 0])), []
        learner = ck.Thompson(ck.make_oracle(ck.Slate(30, 3), outcomes=ck.Rewards()), features=products, seed=seed)
        with ck.Study.create(tmp_path / str(seed), learner) as study:
            study.expire_after(timedelta(0), value=0)
            copy = study.local_copy(every=None)
            for visit in range(300 + lag):
                if visit < 300:
                    clicks.append([each for each in copy.ask(key=str(visit)).items if rng.random() < rates[each]])
                if visit >= lag and clicks[visit - lag]:
                    copy.tell(str(visit - lag), clicked=clicks[visit - lag])
                if visit % 10 == 9:
                    copy.sync()
            copy.close()
            forecast = study.predict(best := study.recommend())
            assert not study.changes()
            held += forecast.low < rates[best].sum() < forecast.high < forecast.low + 0.35
    assert held >= 4
