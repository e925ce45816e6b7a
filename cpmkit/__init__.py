"""Learn the best combinatorial decision from limited feedback, round after round."""

import lazy_loader

__version__ = "0.2.0"

# The public names are those of __init__.pyi. Each module loads on first use, which keeps `import cpmkit` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
