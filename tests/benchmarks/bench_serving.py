"""The service of docs/serving.md behind uvicorn and PostgreSQL: python tests/benchmarks/bench_serving.py [VISITS].

It prints that page's figures in two or three minutes, and needs a machine that is otherwise idle.
"""

import heapq
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import cpmkit as ck

sys.path.insert(0, str(Path(__file__).parents[1]))
from study_server import Server, lacking

PAGE = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
SET_UP, SERVICE = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
BUDGET, PER_ROUND, RESERVE = ", rules=[ck.Budget(None, 5, reserve=500)]", 5, 500
PRODUCTS, REGIONS, CONNECTIONS = np.random.default_rng(0).normal(size=(2000, 8)), 30, 2
_rng = np.random.default_rng(1)
# Tastes are half common and half regional, and the products with dearer texts sell a little better.
TASTES = _rng.normal(0, 0.2, 8) + _rng.normal(0, 0.2, (REGIONS, 8))
RATES = 1 / (1 + np.exp(3.5 - TASTES @ PRODUCTS.T - 0.15 * (np.arange(2000) % 4) - _rng.normal(0, 0.2, 2000)))

# Linear Thompson sampling for each region, running mean prices and a dual price. Each worker is on its own, so a click
# brings its region along. Nothing is stored, and nothing vetoes an overdraft.
BY_HAND = f"""
import uuid
import numpy as np
from fastapi import FastAPI
{SERVICE[SERVICE.index("def write_texts") : SERVICE.index("@asynccontextmanager")]}
products = np.c_[np.ones(2000), np.random.default_rng(0).normal(size=(2000, 8))]
grams, sums = np.tile(10 * np.eye(9), ({REGIONS}, 1, 1)), np.zeros(({REGIONS}, 9))
prices, bills, dual, rng, app = np.ones(2000), np.zeros(2000), [0.0], np.random.default_rng(), FastAPI()

@app.get("/show")
async def show(region: int):
    drawn = np.linalg.solve(grams[region], sums[region] + 0.2 * np.linalg.cholesky(grams[region]) @ rng.normal(size=9))
    items = np.argpartition(dual[0] * prices - products @ drawn, 5)[:5]
    costs = write_texts(items)
    grams[region] += products[items].T @ products[items]
    bills[items] += 1
    prices[items] += (costs - prices[items]) / bills[items]
    dual[0] = max(dual[0] + 0.001 * (costs.sum() - {PER_ROUND}), 0)
    return {{"visit": f"{{region}}-{{uuid.uuid4().hex}}", "items": items.tolist(), "cost": costs.sum()}}

@app.get("/click")
async def click(visit: str, item: int):
    sums[int(visit.partition("-")[0])] += products[item]
"""
PID = '\n@app.get("/pid")\nasync def pid():\n    import os\n    return os.getpid()\n'


@contextmanager
def serving(code, set_up, server):
    """Run two workers, and yield their port."""
    environment = os.environ | {"SHOP_DATABASE": server.url}
    server.execute("DROP SCHEMA IF EXISTS cpmkit_shop CASCADE")
    subprocess.run([sys.executable, "-c", set_up], env=environment, check=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shop.py").write_text(code + PID, encoding="utf-8")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        options = ["--workers", "2", "--port", str(port), "--log-level", "error", "--timeout-worker-healthcheck", "60"]
        process = subprocess.Popen([sys.executable, "-m", "uvicorn", "shop:app", *options], cwd=folder, env=environment)
        try:
            yield port
        finally:
            process.terminate()
            process.wait()


def get(connection, path):
    connection.request("GET", path)
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise OSError(body)
    return json.loads(body)


def connect(port, others):
    """Return a connection, and its process id, to a worker that is none of the others."""
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        with suppress(OSError, http.client.HTTPException):
            if (pid := get(connection, "/pid")) not in others:
                return connection, pid
        connection.close()
        time.sleep(0.05)


class Visitors:
    """One connection to each worker, with one request at a time. A click takes 1 s on average, to either worker."""

    def __init__(self, port):
        self.port, self.pids, self.lock = port, {}, threading.Lock()
        self.visits, self.clicks, self.due, self.failed = [], [], [], 0
        self.connections = {}
        for number in range(CONNECTIONS):
            self.reconnect(number)

    def reconnect(self, number):
        others = [pid for each, pid in self.pids.items() if each != number]
        self.connections[number], self.pids[number] = connect(self.port, others)

    def run(self, count, pause=0.0):
        threads = [threading.Thread(target=self._visit, args=(each, count, pause)) for each in range(CONNECTIONS)]
        start = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return time.perf_counter() - start

    def _visit(self, number, count, pause):
        rng = np.random.default_rng([number, len(self.visits)])
        while len(self.visits) < count:
            with self.lock:
                click = heapq.heappop(self.due)[1:] if self.due and self.due[0][0] < time.perf_counter() else None
            try:
                if click:
                    get(self.connections[number], "/click?visit={}&item={}".format(*click))
                    self.clicks.append(click)
                    continue
                region, start = rng.integers(REGIONS), time.perf_counter()
                shown = get(self.connections[number], f"/show?region={region}")
                now, rates = time.perf_counter(), RATES[region, shown["items"]]
            except (OSError, http.client.HTTPException):
                self.failed += 1
                self.reconnect(number)
                continue
            with self.lock:
                self.visits.append((shown["visit"], now - start, rates.sum(), shown["cost"], now))
                for item in np.array(shown["items"])[rng.random(5) < rates].tolist():
                    heapq.heappush(self.due, (now + rng.exponential(), shown["visit"], item))
            time.sleep(pause)

    def overdraft(self):
        """Return the most by which the real spend was ever over the promise."""
        costs = np.array([each[3] for each in self.visits])
        return (np.cumsum(costs - PER_ROUND) - RESERVE).max()


def measure(name, code, set_up, server, count):
    """Take waiting times and rewards with a pause after each visit, and then the requests a second without."""
    with serving(code, set_up, server) as port:
        visitors = Visitors(port)
        # The first requests load the kernels.
        visitors.run(20)
        visitors.run(count, pause=0.01)
        paced, clicks = visitors.visits[20:], len(visitors.clicks)
        seconds = visitors.run(2 * count)
    _, times, rewards, costs, _ = map(np.array, zip(*paced, strict=True))
    median, high, most = 1000 * np.quantile(times, [0.5, 0.99, 1])
    return (
        f"| {name} | {(count + len(visitors.clicks) - clicks) / seconds:,.0f} | {median:.1f} | {high:.1f} "
        f"| {most:.0f} | {rewards.mean():.2f} | {costs.mean():.2f} |"
    )


def with_failures(server, count):
    """Kill each worker once and crash the database, at about 200 visits a second."""
    with serving(SERVICE, SET_UP, server) as port:
        visitors, kills = Visitors(port), []
        for stage in range(1, 6):
            visitors.run(stage * count // 5, pause=0.008)
            if stage in (1, 4):
                kills.append(time.perf_counter())
                os.kill(visitors.pids[stage % 2], signal.SIGKILL)
            elif stage in (2, 3):
                server.stop() if stage == 2 else server.start()
    with ck.Study.open(server.url, name="shop") as study:
        study.check()
        history = study.history().set_index("key")
        stored = {
            (key, item)
            for key, row in history.dropna(subset="values").iterrows()
            for item, value in zip(row["items"], row["values"], strict=True)
            if value
        }
    lost = [each[-1] for each in visitors.visits if each[0] not in history.index]
    ages = [min((kill - at for kill in kills if kill > at), default=np.inf) for at in lost]
    return (
        f"\nThrough two kills and an outage, {len(lost):,} of {len(visitors.visits):,} visits were lost, the "
        f"oldest {max(ages, default=0):.1f} s before a kill, and {len(set(visitors.clicks) - stored):,} of "
        f"{len(visitors.clicks):,} clicks. {len(stored - set(visitors.clicks))} clicks were made up, and "
        f"{visitors.failed} requests failed. The greatest overdraft was {visitors.overdraft():.0f}."
    )


def main(count=3000):
    if reason := lacking():
        sys.exit(reason)
    assert BUDGET in SET_UP
    unmetered = SERVICE.replace("    worker.tell(visit, spent=costs)\n", "")
    with Server() as server:
        lines = [
            "| served by | requests a second | median (ms) | 99% | longest | clicks a visit | spend a visit |",
            "|---|--:|--:|--:|--:|--:|--:|",
            measure("this service", SERVICE, SET_UP, server, count),
            measure("without the budget", unmetered, SET_UP.replace(BUDGET, ""), server, count),
            measure("by hand, in memory", BY_HAND, "", server, count),
            with_failures(server, count),
        ]
    # Last, so that the workers' warnings of the outage do not bury it.
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
