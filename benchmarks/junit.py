"""Measure the time and the peak memory of reading JUnit reports of 100 MB.

python benchmarks/junit.py [--release PYTHON]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

SIZE = 100_000_000
LINE = "tests/test_cart.py:12: in total: assert 1999 &lt; 1998\n"
CASE = '<testcase classname="tests.test_cart" name="test_total[{n}]" time="0.001"'
FIRST = CASE.format(n=0)
# What comes first, what is repeated up to the size, and what comes last.
SHAPES = {
    "Many passing tests": ("", f"{CASE}/>\n", ""),
    "Many failures of 10 kB": ("", f"{CASE}><failure>{LINE * 180}</failure></testcase>", ""),
    "One <system-out>": (f"{FIRST}><system-out>", LINE, "</system-out></testcase>"),
    "One failure's text": (f"{FIRST}><failure>", LINE, "</failure></testcase>"),
    "One failure's message": (f'{FIRST}><failure message="', LINE, '"/></testcase>'),
}
READ = """
import resource, sys, time, zlib
from pathlib import Path

try:
    from branchwise.evaluators.tests import junit
except ImportError:  # the release, which is measured beside this version
    from branchwise.solve.patch import junit

started = time.perf_counter()
tests = junit.read([Path(sys.argv[1])], Path.cwd(), ())
seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
checksum = zlib.crc32(repr([(name, test.status) for name, test in tests.items()]).encode())
print(f"{seconds:.1f} s, {peak:.0f} MiB; {len(tests):,} tests, checksum {checksum:08x}")
"""


def write(report, first, repeated, last):
    with report.open("w") as file:
        written = file.write(f'<testsuites><testsuite name="pytest">{first}')
        for number in itertools.count():
            written += file.write(repeated.format(n=number))
            if written >= SIZE:
                break
        file.write(f"{last}</testsuite></testsuites>")


def measure(python, report, *options):
    command = [python, *options, "-c", READ, report]
    return subprocess.check_output(command, text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON", help="has an earlier branchwise")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        for name, shape in SHAPES.items():
            write(report, *shape)
            print(f"{name}\n  Now:         {measure(sys.executable, report)}")
            if arguments.release:  # -I, or PYTHONPATH could give it this version
                print(f"  The release: {measure(arguments.release, report, '-I')}")


if __name__ == "__main__":
    main()
