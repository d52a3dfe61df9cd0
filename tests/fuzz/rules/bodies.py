"""If and Loop, whose bodies are grown by the other rules and read values from outside."""

import numpy as np

from tests.fuzz.graph import BOOL, FLOAT, INT64, Dim
from tests.fuzz.rules.elementwise import activate
from tests.fuzz.rules.products import features, project


def grow(g):
    """Apply a rule or two, and return the last value that they offer."""
    for _ in range(g.choose(1, 1, 2)):
        g.choose(*g.rules)(g)
    return g.emit("Identity", g.values[-1] if g.values else g.pick())


def branch(g):
    with g.body() as grown:
        grown.outputs = [y := grow(g)]
    with g.body() as plain:
        other = g.input(y.shape, y.dtype)
        plain.outputs = [activate(g, other) if y.dtype == FLOAT else g.emit("Identity", other)]
    first, second = g.choose((True, False), (False, True), (True, True))
    condition = g.constant(first) if g.chance(0.15) else g.feed(first, second)
    g.emit("If", condition, shape=y.shape, dtype=y.dtype, then_branch=grown, else_branch=plain)


def loop(g):
    start, trips = features(g), Dim(g.choose(1, 2, 3), g.choose(1, 2))
    with g.body() as body:
        trip, go_on = body.input([], INT64), body.input([], BOOL)
        state = body.input(start.shape, FLOAT)
        moved = g.emit("Add", state, g.emit("Cast", trip, dtype=FLOAT, to=1))
        scanned = grow(g)
        width = state.shape[-1].fixed
        mixed = project(g, moved, width) if width < 300 else moved
        body.outputs = [g.emit("Identity", go_on), g.emit("Tanh", mixed), scanned]
    count = g.operand(trips.fixed, INT64) if trips.fixed else g.feed(*map(np.int64, trips))
    results = [(start.shape, FLOAT), ([trips, *scanned.shape], scanned.dtype)]
    g.emit_many("Loop", [count, g.constant(True), start], results, body=body)


RULES = [branch, loop]
