"""Stands in for the people of the daily job. All its numbers are made up.

python office.py absent DAY     prints the table of who is away
python office.py log            prints last quarter's scores
python office.py score SHEET    fills in a sheet
python office.py mistype SHEET  fills it in with one score wrong
"""

import csv
import random
import sys
from pathlib import Path

ANSWERS_CHECKED = 20


def skill(category: str, worker: str) -> float:
    """The chance of a right answer, which the study must find out. The new hire, w15, is the best at audio."""
    if (category, worker) == ("audio", "w15"):
        return 0.98
    return random.Random(f"{category} {worker}").uniform(0.45, 0.9)


def score(category: str, worker: str, day: str) -> float:
    dice = random.Random(f"{category} {worker} {day}")
    return sum(dice.random() < skill(category, worker) for _ in range(ANSWERS_CHECKED)) / ANSWERS_CHECKED


def rows(name: str) -> list[dict[str, str]]:
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(name: str, *, mistype: bool) -> None:
    sheet = [row | {"score": score(row["category"], row["worker"], row["round"])} for row in rows(name)]
    if mistype:
        sheet[0]["score"] = 0.09
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, sheet[0])
        writer.writeheader()
        writer.writerows(sheet)


if __name__ == "__main__":
    workers = [row["worker"] for row in rows("workers.csv")]
    match sys.argv[1:]:
        case ["absent", day]:
            dice = random.Random(day)
            print("worker", *[each for each in workers if dice.random() < 0.1], sep="\n")
        case ["log"]:
            print("category,worker,score")
            for number in range(40):
                dice = random.Random(number)
                category, worker = dice.choice(rows("categories.csv"))["category"], dice.choice(workers)
                print(category, worker, score(category, worker, f"old {number}"), sep=",")
        case ["score" | "mistype" as job, name]:
            fill(name, mistype=job == "mistype")
        case _:
            sys.exit(__doc__)
