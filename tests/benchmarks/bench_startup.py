"""The wall-clock time of a new process that imports cpmkit, and of one that runs `cpmkit study ask`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cpmkit as ck

REPEATS = 7


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    print("| command | seconds |\n|---|--:|")
    print(f"| `import cpmkit` | {median(seconds('-c', 'import cpmkit') for _ in range(REPEATS)):.2f} |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        learner = ck.auto_learner(ck.make_oracle(ck.Matching(10, 10), outcomes=ck.Rewards()), seed=0)
        ck.Study.create(folder / "crew.study", learner).close()
        for suffix in ("csv", "xlsx"):
            sheets = [folder / f"{day}.{suffix}" for day in range(REPEATS)]
            times = [seconds("-m", "cpmkit", "study", "ask", folder / "crew.study", sheet) for sheet in sheets]
            print(f"| `cpmkit study ask`, to {suffix} | {median(times):.2f} |")


if __name__ == "__main__":
    main()
