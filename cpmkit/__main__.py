"""`python -m cpmkit` is the cpmkit command."""

from cpmkit.cli.main import main

if __name__ == "__main__":
    main(prog_name="cpmkit")
