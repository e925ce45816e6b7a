"""A study's tables, and their rows. Every `bytes` is packed plain data, which a storage never looks into."""

from typing import NamedTuple

# A step that no study reaches.
NEVER = 2**62

# The columns of epochs, decisions and events are the fields of their rows, in the same order.
SCHEMA = """
CREATE TABLE settings (max_open INTEGER NOT NULL, notes BLOB NOT NULL);
CREATE TABLE head (revision INTEGER NOT NULL, snapshot BLOB NOT NULL);
CREATE TABLE epochs (
    epoch INTEGER PRIMARY KEY, token TEXT NOT NULL, at REAL NOT NULL, donor INTEGER NOT NULL,
    oracle BLOB NOT NULL, options BLOB NOT NULL);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, key TEXT UNIQUE, at REAL NOT NULL,
    opened INTEGER NOT NULL, closed INTEGER, record BLOB NOT NULL);
CREATE INDEX pending ON decisions (epoch, id) WHERE closed IS NULL;
CREATE TABLE events (
    step INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, kind TEXT NOT NULL, decision INTEGER, key TEXT,
    at REAL NOT NULL, payload BLOB NOT NULL);
CREATE INDEX replay ON events (epoch, step);
CREATE UNIQUE INDEX logs ON events (key) WHERE key IS NOT NULL;
CREATE TABLE replaced (step INTEGER NOT NULL, at REAL NOT NULL, payload BLOB NOT NULL);
CREATE TABLE checkpoints (
    epoch INTEGER NOT NULL, step INTEGER NOT NULL, useful_until INTEGER, snapshot BLOB NOT NULL,
    PRIMARY KEY (epoch, step));
CREATE INDEX thinning ON checkpoints (useful_until)
"""
# Reports that reached the study before their decisions. `at` is cleared once a warning has named one as overdue.
ADDED_IN_FORMAT_3 = """
CREATE TABLE early (number INTEGER PRIMARY KEY, key TEXT NOT NULL, at REAL, payload BLOB NOT NULL);
CREATE INDEX early_keys ON early (key);
CREATE INDEX overdue ON early (at) WHERE at IS NOT NULL
"""


class EpochRow(NamedTuple):
    """The time between two migrations. No two share a token, even if one was rolled back."""

    epoch: int
    token: str
    at: float
    donor: int
    oracle: bytes
    options: bytes


class DecisionRow(NamedTuple):
    """A decision, with the steps that opened and closed it. One that the learner came with was opened at step 0."""

    id: int
    epoch: int
    key: str | None
    at: float
    opened: int
    closed: int | None
    record: bytes


class EventRow(NamedTuple):
    """One thing that happened. Steps count from 1 without a gap, and are replayed in the order (epoch, step)."""

    step: int
    epoch: int
    kind: str
    decision: int | None
    key: str | None
    at: float
    payload: bytes
