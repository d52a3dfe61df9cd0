"""Lowers a model for a host that is not Python, which starts this and talks on standard input."""

import sys
import warnings

from . import _native

if __name__ == "__main__":
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    _native.serve_host(sys.stdin.fileno())
