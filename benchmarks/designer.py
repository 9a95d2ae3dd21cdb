"""How soon the designer shows a job of 500 steps, and how it pans, beside a job of 10 steps, in Chromium."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.designer import designer_process
from tests.support.site import chromium

ROUNDS = 5
MOVES = 120
COUNT_FRAMES = """() => {
    window.frameTimes = [];
    const note = (time) => { frameTimes.push(time); requestAnimationFrame(note); };
    requestAnimationFrame(note);
}"""


def pipelines(steps):
    """These are loads of five steps each, which no arrow joins."""
    for n in range(steps // 5):
        yield f"""<query id="rows_{n}">select {n} as n</query>
        <filter id="kept_{n}" from="rows_{n}">n >= 0</filter>
        <function id="twice_{n}" from="kept_{n}"><column name="n">2 * n</column></function>
        <target id="load_{n}" from="twice_{n}" table="dw.t{n}" mode="overwrite"/>
        <sql id="count_{n}" after="load_{n}">select count(*) from dw.t{n}</sql>"""


def web(steps):
    """These steps form one graph, in which each waits for two of the 40 before it."""
    for n in range(steps):
        earlier = {n - back for back in (20 + n % 3, 18 + n * 7 % 23) if back <= n}
        yield f"""<sql id="step_{n}" after="{" ".join(f"step_{other}" for other in earlier)}">select {n}</sql>"""


JOBS = {"SMALL": pipelines(10), "PIPELINES": pipelines(500), "WEB": web(500)}


def open_job(browser, address, name):
    """Return a page with an empty cache, and the seconds from its request until its steps could be seen."""
    page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
    started = time.perf_counter()
    page.goto(f"{address}#job={name}.xml", wait_until="commit")
    page.wait_for_function("() => document.querySelector('.is-open .step')")
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    seconds = time.perf_counter() - started
    page.wait_for_selector(".verdict[aria-busy=false]")
    return page, seconds


def frames_a_second(page):
    """Drag the canvas with the middle button, which pans from over a step too."""
    page.mouse.move(820, 380)
    page.mouse.down(button="middle")
    page.evaluate("() => { frameTimes.length = 0; }")
    before = page.locator(".react-flow__viewport").get_attribute("style")
    page.mouse.move(250, 100, steps=MOVES)
    times = page.evaluate("() => frameTimes")
    assert page.locator(".react-flow__viewport").get_attribute("style") != before
    page.mouse.up(button="middle")
    return 1000 * (len(times) - 1) / (times[-1] - times[0])


def measure(browser, address, name):
    page, seconds = open_job(browser, address, name)
    page.evaluate(COUNT_FRAMES)
    near = frames_a_second(page)
    page.get_by_label("Fit to view").click()
    page.wait_for_timeout(600)
    far = frames_a_second(page)
    page.context.close()
    return seconds, near, far


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["AIRFLOW_HOME"] = str(folder / ".airflow")
        for name, steps in JOBS.items():
            head = f"<jobName>{name}</jobName><jobType>DUCKDB</jobType>"
            (folder / f"{name}.xml").write_text(f"<job>{head}<steps>{''.join(steps)}</steps></job>")
        with designer_process(folder) as address, chromium() as browser:
            rounds = [{name: measure(browser, address, name) for name in JOBS} for _ in range(ROUNDS)]
    medians = {name: [statistics.median(each[name][n] for each in rounds) for n in range(3)] for name in JOBS}
    print(
        "| Job | Opens in | Slowest opening | Frames a second, near | With all steps in view |\n|---|---|---|---|---|"
    )
    for name, (seconds, near, far) in medians.items():
        slowest = max(each[name][0] for each in rounds)
        ratio = seconds / medians["SMALL"][0]
        print(f"| {name} | {seconds:.2f} s ({ratio:.1f}x) | {slowest:.2f} s | {near:.0f} | {far:.0f} |")


if __name__ == "__main__":
    main()
