"""How many steps a client takes, so that the cost of one is the difference between two runs."""

import os


def count():
    return int(os.environ.get("STEPS", 4))
