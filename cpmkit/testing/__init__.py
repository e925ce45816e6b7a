"""Contract suites for plugin authors: subclass one in a pytest file, and supply its fixture.

They need pytest, which the extra `cpmkit[testing]` installs.
"""

from cpmkit.testing._brute import all_actions
from cpmkit.testing.backends import BackendContract
from cpmkit.testing.learners import LearnerContract
from cpmkit.testing.problems import ProblemContract

__all__ = ["BackendContract", "LearnerContract", "ProblemContract", "all_actions"]
