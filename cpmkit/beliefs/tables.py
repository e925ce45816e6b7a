"""The rows of the two tables that compiled code shares with Python. Each table has a column for each element.

Kernels bake these numbers in, and a tally's are part of the file format: add rows only at the end.
"""

# A tally of single values. COUNT is the weighted number of outcomes, and REPORTS that of the values, which may each
# average several. SQUARES sums the squared deviations from AVERAGE.
COUNT, REPORTS, AVERAGE, SQUARES, LEAST, GREATEST = range(TALLY_ROWS := 6)

# A table of marginals. The first four rows are known before an element's own values: its prior, the variance that
# others' data leave in that prior's mean, and the noise of elements in general. The rest follow from those values:
# the posterior, the element's own noise, and the prior's variance after it gave way to them. In a running
# posterior, LUCKLESS is how far the mean would move if the worst value were no wilder than normal noise allows.
PRIOR_MEAN, PRIOR_VARIANCE, SHARED_VARIANCE, USUAL_NOISE, MEAN, SD, NOISE, WIDENED, LUCKLESS = range(TABLE_ROWS := 9)

# An element's own prior gives way once its average lies this many standard deviations off.
CONTRADICTION = 3.0
# A value that is this many standard deviations worse than expected may well be a rare mishap.
BAD_LUCK = 2.5
