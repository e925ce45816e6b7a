"""The finite games of the literature."""

import cpmkit as ck

APPLE_TASTING = ck.FiniteGame([[1, 0], [0, 1]], [["a", "a"], ["a", "b"]])
LABEL_EFFICIENT = ck.FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]])
BLIND = ck.FiniteGame([[0, 1], [1, 0]], [["a", "a"], ["a", "a"]])


def spam(cost):
    return ck.FiniteGame([[0, 1], [1, 0], [cost, cost]], [[1, 1], [1, 1], [1, 2]])


def pricing(count):
    prices = range(count)
    loss = [[worth - price if price <= worth else 2 for worth in prices] for price in prices]
    return ck.FiniteGame(loss, [[int(price <= worth) for worth in prices] for price in prices])
