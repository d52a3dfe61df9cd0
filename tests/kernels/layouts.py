"""Feeds an op the same tensor in either layout."""

import numpy as np

LAYOUTS = ["row-major", "channels-last"]


def arriving(layout, body, x):
    """The body and the feed for a graph that reads `x` in that layout."""
    if layout == "row-major":
        return body, {"x": x}
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    stored = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    return f"x = Transpose<perm={order}>(stored) {body}", {"stored": stored}


def in_layout(layout, body, tensors):
    """The same for several tensors of one rank."""
    graphs = [arriving(layout, body, x) for x in tensors]
    return graphs[0][0], [feed for _, feed in graphs]
