"""The HTML report of 100,000 nodes: its size, and the time until its tree and chart are drawn.

python benchmarks/report.py
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from engine import score
from playwright.sync_api import sync_playwright

from branchwise import MCTS, Budget, search

numbers = itertools.count()
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for nodes in (10, 100_000):
        run, file = Path(folder, str(nodes)), Path(folder, f"{nodes}.html")
        search(
            "root",
            lambda node: [str(next(numbers)) for _ in range(5)],
            score,
            MCTS(),
            Budget(nodes),
            run_dir=run,
        )
        subprocess.run(
            [sys.executable, "-m", "branchwise", "show", run, "--html", file], check=True
        )
        page, started = browser.new_page(offline=True), time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_selector(".node")
        page.wait_for_selector("#chart .dots")
        page.screenshot()
        drawn, started = time.perf_counter() - started, time.perf_counter()
        page.click("#unfold")
        page.screenshot()
        unfolded, size = time.perf_counter() - started, file.stat().st_size / 1e6
        print(
            f"{nodes:,} nodes: {size:.1f} MB, drawn in {drawn:.2f} s, unfolded in {unfolded:.2f} s"
        )
