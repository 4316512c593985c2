"""The page of 100,000 nodes. As a file: its size, and the time until it is drawn. Live: the time
until a new node shows, and what the page costs while the run waits.

python benchmarks/report.py
"""

import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from engine import score
from playwright.sync_api import sync_playwright

from branchwise import MCTS, Budget, search

SHOW = [sys.executable, "-m", "branchwise", "show"]
NODES, CHILDREN, ARRIVALS, IDLE_SECONDS = 100_000, 5, 10, 60
numbers = itertools.count()


def propose(node):
    return [str(next(numbers)) for _ in range(CHILDREN)]


def as_a_file(browser, run, nodes):
    search("root", propose, score, MCTS(), Budget(nodes), run_dir=run)
    file = run.with_suffix(".html")
    subprocess.run([*SHOW, run, "--html", file], check=True, capture_output=True)
    page, started = browser.new_page(offline=True), time.perf_counter()
    page.goto(file.as_uri())
    page.wait_for_selector(".node")
    page.wait_for_selector("#chart .dots")
    page.screenshot()
    drawn, started = time.perf_counter() - started, time.perf_counter()
    page.click("#unfold")
    page.screenshot()
    unfolded, size = time.perf_counter() - started, file.stat().st_size / 1e6
    print(f"{nodes:,} nodes: {size:.1f} MB, drawn in {drawn:.2f} s, unfolded in {unfolded:.2f} s")
    page.close()


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def live(browser, run):
    """The stored run goes on, one step each time that it is let."""
    waiting, go_on = threading.Event(), threading.Semaphore(0)

    def when_let(node):
        waiting.set()
        go_on.acquire()
        return propose(node)

    budget = Budget(NODES + CHILDREN * ARRIVALS)
    resume = ("root", when_let, score, MCTS(), budget)
    threading.Thread(target=search, args=resume, kwargs={"run_dir": run}, daemon=True).start()
    waiting.wait()
    with subprocess.Popen([*SHOW, run, "--web"], stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page()
            page.goto(server.stdout.readline().strip())
            page.wait_for_selector(".node")
            idle(page, psutil.Process(server.pid))
            arrivals(page, go_on)
        finally:
            server.terminate()


def idle(page, server):
    page.wait_for_timeout(10_000)
    chromium = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name()]
    sides = {"server": [server], "browser": chromium}
    before = {name: cpu_seconds(processes) for name, processes in sides.items()}
    page.wait_for_timeout(1000 * IDLE_SECONDS)
    for name, processes in sides.items():
        share = (cpu_seconds(processes) - before[name]) / IDLE_SECONDS
        print(f"Idle for {IDLE_SECONDS} s, the {name} takes {share:.2%} of a core")


def arrivals(page, go_on):
    delays = []
    for arrival in range(1, ARRIVALS + 1):
        page.wait_for_timeout(1000 + 37 * arrival)  # out of step with the server's looks
        started, link = time.perf_counter(), f'#latest a[href="#node-{NODES + CHILDREN * arrival}"]'
        go_on.release()
        page.wait_for_function("link => document.querySelector(link)", arg=link)
        delays.append(time.perf_counter() - started)
    print(f"A new node shows after {statistics.median(delays):.2f} s, at worst {max(delays):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for nodes in (10, NODES):
            as_a_file(browser, Path(folder, str(nodes)), nodes)
        live(browser, Path(folder, str(NODES)))
