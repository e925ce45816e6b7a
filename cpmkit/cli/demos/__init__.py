"""The scenarios of `cpmkit demo`, and the race that plays them."""
