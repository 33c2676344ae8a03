"""Checks the output of mpi-sppy's farmer example, which comes on standard input."""

import json
import re
import sys

# The example's optimum, as Birge and Louveaux give it in "Introduction to Stochastic Programming".
OPTIMUM = -108_390

log = sys.stdin.read()
assert "Terminating based on inter-cylinder relative gap" in log, log[-3000:]
outer, inner = map(float, re.findall(r"\s(-\d+\.\d+)\s+(-\d+\.\d+)\s", log)[-1])
assert OPTIMUM * 1.011 < outer <= OPTIMUM + 1 and OPTIMUM - 1 <= inner < OPTIMUM * 0.989  # noqa: PT018
ranks = [json.loads(text) for text in re.findall(r"tidewire\.mpi: (\{.*?\})", log)]
assert len(ranks) == 3, "not every rank has given its counters"
assert all(rank["windows"] and rank["bytes"] for rank in ranks), "a rank has not used Tidewire"
print(f"converged between {outer} and {inner}, on the windows of Tidewire")
