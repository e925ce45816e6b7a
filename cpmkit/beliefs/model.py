"""The one model, and all its priors.

A value is a known linear function of this round's outcomes. An outcome is a sum of Gaussian parts: a level, its groups'
effects, its features' (crossed with the context), a part of its own, and its own response to the context. A part may
move with time, or jump. All outcomes of a round share a shock, and each has noise of its own. How large each part is,
and how fast it moves, is learnt.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self


class Expectation(NamedTuple):
    """What a variance is expected to be, before the data show it.

    Attributes:
        size: As a share of the variance of all values; or, if `stated`, as a multiple of the user's prior.
        weight: How many effects' worth of evidence that counts for. Infinity fixes the variance.
        stated: Whether it is measured in the user's prior.
    """

    size: float
    weight: float = 2.0  # The least that keeps a variance from collapsing to zero, which would end all exploring.
    stated: bool = False


# Most of the variation in rough data is noise, and a grouping may well mean nothing.
OWN, GROUPS = Expectation(0.25), Expectation(0.1)
# Somebody chose the features because they matter. All of them together then leave little to an element's own part.
FEATURES, LEFT_OUT = Expectation(0.3), Expectation(0.02)
# The level starts at the data's own centre, and must be free to leave it.
LEVEL = Expectation(1.0, float("inf"))
# A user's prior is believed twice as firmly. It may be off for all elements at once, or for a group, in the same
# proportions as above.
STATED, STATED_LEVEL, STATED_GROUPS = Expectation(1, 4, True), Expectation(0.25, 2, True), Expectation(0.05, 2, True)
LITERAL = Expectation(1, float("inf"), True)
# The responses to a field of the context, or to all its numbers, as a share of the variance of the part that responds.
RESPONSES = 0.25

# A value this many standard deviations out is wild, or a jump. Recorded noise has tails that often reach four.
WILD = 5.5
# Where little is known yet, those tails hide in the doubt about the mean. So a value that is this many standard
# deviations out is taken to be noisier than usual, by at most the second factor in its standard deviation.
OUTLYING, NOISIEST = 2.0, 4.0
# The logarithm of the noise's variance differs between elements with this variance, and at most with the second. With
# more, the elements that never vary would set the noise for those of which little is known.
NOISES, MOST_NOISES = Expectation(0.2), 0.8
# Until rechecks have shown how such surprises turn out, this share of them is taken to be a jump.
PERSISTENCE = 0.5
# A jump that was just seen is expected to hold for up to this many rounds, and for longer the longer it has held.
PATIENCE = 30.0
# A jump that is overturned within fewer rounds did not last, however many members of a group showed it.
SHORTEST = 5.0
# In a sum, a part that has jumped is this many times as likely to come back as a term is to jump by just that much.
# The values may never tell the two apart, since a term that got the credit would be played for ever.
RETURNS = 50.0
# Page's test looks for shifts of this many standard deviations, and needs odds of this times the values so far.
SHIFT, ALARM = 0.5, 50.0
# A part stays still unless its moving makes the data more likely by this logarithm: odds of seven to one.
STILLNESS = 2.0
# The search for a drift starts from one that lasts this many rounds, with this share of the noise's variance.
DRIFT_TIME, DRIFT_SIZE = 20.0, 0.2
# The data show only quick drift, and only of what is played. Over a whole run, what is out of use may move this many
# times as much. It is measured in the drift, since elements that lie far apart and hardly move are not worth a look.
SLOW_DRIFT = 1.5


class Motion(NamedTuple):
    """How things move: variances as multiples of the noise, and times in rounds.

    Attributes:
        shock: What all outcomes of one round share.
        own: Each element's drift.
        groups: Each group's.
        level: That of all elements together.
        time: In which an element's or a group's drift falls to 1/e.
        level_time: The same for the level.
    """

    shock: float = 0.0
    own: float = 0.0
    groups: float = 0.0
    level: float = 0.0
    time: float = DRIFT_TIME
    level_time: float = DRIFT_TIME

    @property
    def drift(self) -> float:
        """The variance of all that drifts in an element."""
        return self.own + self.groups + self.level


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """What a fit has learnt.

    Attributes:
        centre: The typical value, in the level's loads from the offsets.
        variance: That of a single outcome about the centre, in spans.
        varied: Whether the values have varied at all. If not, that variance is the most that the ranges allow.
        noise: The usual variance of an outcome about its mean, in widths.
        kurtosis: Of the noise.
        noise_spread: The variance of the logarithm of its variance, between elements.
        played_noise: How many times the usual noise the much played elements have.
        jumped: The share of all values that came from elements which have had a lasting jump, alone or all together.
        count: The outcomes that a typical value averages.
        variances: Of each kind of part, by name, as a multiple of what was expected.
        motion: How the parts move.
    """

    centre: float
    variance: float
    varied: bool
    noise: float
    kurtosis: float = 3.0
    noise_spread: float = NOISES.size
    played_noise: float = 1.0
    jumped: float = 0.0
    count: float = 1.0
    variances: dict[str, float] = field(default_factory=dict)
    motion: Motion = Motion()  # noqa: RUF009

    @property
    def lumpiness(self) -> float:
        """How many times as many values it takes to show the noise's size as if it were normal. Clicks take many."""
        return max(self.kurtosis - 1, 2.0) / 2

    @property
    def tails(self) -> float:
        """The inverse of the degrees of freedom at which Student's t has this kurtosis."""
        return (excess := max(self.kurtosis - 3, 1e-5)) / (4 * excess + 6)

    @property
    def pooling(self) -> float:
        """The usual noise counts for this many values of an element's own."""
        return 2 * self.lumpiness / self.noise_spread

    @property
    def movement(self) -> float:
        """How many times as much as its noise a value varies, with shocks and drifts."""
        return 1 + self.count * sum(self.motion[:4])

    def to_state(self) -> dict[str, Any]:
        """Return plain data."""
        return asdict(self) | {"motion": self.motion._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        return replace(cls(**state), motion=Motion(**state["motion"]))
