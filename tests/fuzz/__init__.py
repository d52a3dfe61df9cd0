"""Random valid graphs, compared with the CPU provider. Run `python -m tests.fuzz --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
