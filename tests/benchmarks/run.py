"""Run the named benchmarks, or all, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = {path.stem.removeprefix("bench_"): path for path in sorted(Path(__file__).parent.glob("bench_*.py"))}


def main(names):
    if unknown := set(names) - set(SCRIPTS):
        sys.exit(f"No benchmark is called {', '.join(sorted(unknown))}. Choose from {', '.join(SCRIPTS)}.")
    for name in names or SCRIPTS:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, SCRIPTS[name]], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
