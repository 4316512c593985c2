"""Prints the sum of the radii, if the packing is valid.

A circle may overlap another, or cross the square's edge, by at most TOLERANCE. The packing is
made in a process of its own, so that it cannot touch this checker.
"""

import itertools
import json
import math
import subprocess
import sys

COUNT, TOLERANCE = 26, 1e-9

program = "import json, packing; print(json.dumps([list(map(float, c)) for c in packing.pack()]))"
made = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE)
if made.returncode:
    sys.exit(1)
circles = json.loads(made.stdout.splitlines()[-1])
if len(circles) != COUNT:
    sys.exit(f"There are {len(circles)} circles, not {COUNT}.")
for x, y, radius in circles:
    if not all(map(math.isfinite, (x, y, radius))) or radius <= 0:
        sys.exit(f"{(x, y, radius)} is no circle.")
    if min(x, y, 1 - x, 1 - y) < radius - TOLERANCE:
        sys.exit(f"The circle {(x, y, radius)} sticks out of the square.")
for a, b in itertools.combinations(circles, 2):
    if math.dist(a[:2], b[:2]) < a[2] + b[2] - TOLERANCE:
        sys.exit(f"The circles {a} and {b} overlap.")
print(math.fsum(radius for _, _, radius in circles))
