"""Stands in for the people of the daily job. All its numbers are made up.

python office.py tables           writes leave.csv, demand.csv, work.csv and last-quarter.csv
python office.py days FIRST LAST  prints the dates of these days, counted from 1
python office.py score SHEET      fills in a sheet
python office.py stand-in SHEET   fills it in for a day on which someone stood in, and was checked too
"""

import csv
import math
import random
import sys
from datetime import date, timedelta
from pathlib import Path

VOLUMES = {"chat": 900, "email": 400, "forms": 250, "audio": 120, "video": 60}
CHECKED, FIRST_DAY = 50, date(2027, 3, 1)
# The best worker falls off, and nobody says so.
FALLS_OFF, FALLS_ON = "Pia", "2027-04-10"


def skill(queue: str, worker: str, day: str) -> float:
    """The chance that an item is right, which the study must find out."""
    own = random.Random(worker).gauss(2, 0.6) if worker != FALLS_OFF else 3.2 if day < FALLS_ON else 0.6
    return 1 / (1 + math.exp(-own - random.Random(f"{queue} {worker}").gauss(0, 0.3)))


def score(queue: str, worker: str, day: str) -> str:
    dice = random.Random(f"{queue} {worker} {day}")
    return f"{sum(dice.random() < skill(queue, worker, day) for _ in range(CHECKED))}/{CHECKED}"


def days(first: int, last: int) -> list[str]:
    return [str(FIRST_DAY + timedelta(each - 1)) for each in range(first, last + 1)]


def read(name: str) -> list[dict[str, str]]:
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(name: str, rows: list[dict[str, object]] | list[dict[str, str]]) -> None:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def tables() -> None:
    dice, workers, season = random.Random(0), [row["worker"] for row in read("workers.csv")], days(1, 90)
    write("leave.csv", [{"date": day, "worker": each} for day in season for each in dice.sample(workers, 2)])
    write("demand.csv", [{"date": day, "queue": "chat", "demand": dice.choice([2, 3, 3, 4])} for day in season])
    work = [(day, queue, round(usual * dice.uniform(0.8, 1.2))) for day in season for queue, usual in VOLUMES.items()]
    write("work.csv", [{"date": day, "queue": queue, "volume": volume} for day, queue, volume in work])
    audits = [(day, dice.choice(read("old-team.csv"))) for day in days(-39, 0)]
    write("last-quarter.csv", [{"date": day, **row, "score": score(**row, day=day)} for day, row in audits])


def fill(name: str, *, stand_in: bool) -> None:
    sheet = read(name)
    if stand_in:
        busy = {
            row["worker"] for row in sheet + [each for each in read("leave.csv") if each["date"] == sheet[0]["round"]]
        }
        free = next(row["worker"] for row in read("workers.csv") if row["worker"] not in busy)
        next(row for row in sheet if row["audit"] == "no").update(worker=free, audit="yes")
    for row in sheet:
        row["score"] = score(row["queue"], row["worker"], row["round"]) if row["audit"] == "yes" else ""
    write(name, sheet)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tables"]:
            tables()
        case ["days", first, last]:
            print(*days(int(first), int(last)))
        case ["score" | "stand-in" as job, name]:
            fill(name, stand_in=job == "stand-in")
        case _:
            sys.exit(__doc__)
