"""`python -m cpmkit` is the cpmkit command."""

from cpmkit.cli.main import run

if __name__ == "__main__":
    run()
