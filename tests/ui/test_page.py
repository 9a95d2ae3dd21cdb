"""The page, in Chromium and by HTTP, against a real API server and scheduler."""

import re
import subprocess
import sys
from types import SimpleNamespace
from xml.sax.saxutils import escape, quoteattr

import pytest
from playwright.sync_api import expect

from tests.support.airflow import patiently
from tests.support.site import SCREEN, GuardedAirflow, chromium, signed_in

pytestmark = pytest.mark.scheduler
expect.set_options(timeout=120_000)

MARKUP = '"><img src=x onerror=alert(1)></pre></title><script>alert(1)</script>'
SECTIONS = (
    "",
    "/graph",
    "/revision",
    "/variables",
    "/tests",
    "/next",
    "/changes",
    "/step?id=load",
    "/reload?start=2026-03-01",
)
ORDERS = """
    <table id="orders" name="orders"/>
    <query id="priced" from="orders">select *, cents * $VAR_RATE as price from orders</query>
    <target id="load" from="priced" table="dw.orders" mode="window" windowColumn="at"/>
    <controlTest id="counted" after="load" group="sales" type="atMost">
      <expected>select count(*) from orders</expected><actual>select count(*) from dw.orders</actual>
    </controlTest>
    <watermark id="mark" after="load" high="up to $CURRENT_DATE"/>"""
LOOP = """
    <forEach id="regions" name="$VAR_REGION">
      select unnest(array['north', 'south'])
      <shell>echo "working on $VAR_REGION"</shell>
    </forEach>"""
SOFT_TEST = """
    <controlTest id="same" abort="false"><expected>select 1</expected><actual>select 2</actual></controlTest>"""
FINANCE = """
    <sql id="prepare">create table if not exists totals (cents int)</sql>
    <sql id="total" after="prepare">
      insert into totals select sum(cents) from orders;
      insert into totals select sum(no_such_column) from orders;
      delete from totals where cents is null
    </sql>"""
DAILY = "<batchType>DAILY</batchType><tag>sales</tag><jobVariable name='VAR_RATE'>2</jobVariable>"

SNIPPET = """
import os
with open(os.path.join(os.environ["AIRFLOW_HOME"], "executed.txt"), "a") as file:
    print(os.environ.get("_AIRFLOW_PROCESS_CONTEXT"), file=file)
TEXT = "select " + "1"
"""

# Many runs in one process, as `eltmaestro run` would make them.
PAST = """
from pathlib import Path
from eltmaestro_provider.cli.main import main

def run(job, now, *settings, status=0):
    assert main(["run", f"{job}.xml", f"--now={now}", *(f"--set={setting}" for setting in settings)]) == status

orders = Path("ORDERS.xml")
today = orders.read_text()
orders.write_text(today.replace("cents * ", "cents + ").replace("</steps>", "<sql id='gone'>select 1</sql></steps>"))
run("ORDERS", "2026-03-02 01:00")
orders.write_text(today)
run("ORDERS", "2026-03-03 01:00", "VAR_RATE=oops", status=1)
run("ORDERS", "2026-03-06 01:00")
run("ORDERS", "2026-03-04 01:00")
run("FAMILY", "2026-03-02")
run("WIDE", "2026-03-02 01:00", status=1)
run("MARKUP", "2026-03-02", status=1)
main(["init"])
"""


def wide_steps():
    """Sixty steps whose names differ only at their ends. A step of the child fails."""
    loads = (
        f"""<table id="read_customer_orders_{n:02}" name="orders"/>
        <query id="clean_customer_orders_{n:02}" from="read_customer_orders_{n:02}">
          select * from read_customer_orders_{n:02} where cents > {n}
        </query>
        <target id="load_customer_orders_{n:02}" from="clean_customer_orders_{n:02}" table="dw.orders_{n:02}"
          mode="window" windowColumn="at" after="{f"load_customer_orders_{n // 3:02}" if n else ""}"/>"""
        for n in range(19)
    )
    return f"""{"".join(loads)}{LOOP.replace("<forEach", "<forEach after='load_customer_orders_17'")}
        <jobStep id="finance" job="FINANCE.xml" after="load_customer_orders_18 regions"/>
        <sql id="tell" onFailure="finance">select 1</sql>"""


def write_jobs(folder):
    def job(name, steps, head=""):
        identity = f"<jobName>{name}</jobName><jobType>POSTGRES</jobType><platformID>warehouse</platformID>"
        (folder / f"{name}.xml").write_text(f"<job>{identity}{head}<steps>{steps}</steps></job>")

    text = escape(MARKUP)
    folder.mkdir()
    job("ORDERS", ORDERS, DAILY)
    job(
        "FAMILY",
        f"<jobStep id='child' job='CHILD.xml'/>{SOFT_TEST}",
        f"<description>{'A long description. ' * 6}</description>",
    )
    job("CHILD", "<query id='rows'>select 1 as n</query><target id='put' from='rows' table='c' mode='overwrite'/>")
    job("LOOP", LOOP)
    job("WIDE", wide_steps(), "<batchType>DAILY</batchType>")
    job("FINANCE", FINANCE)
    job("LONG", "".join(f"<sql id='s{n}' after='{f's{n // 2}' if n else ''}'>select {n}</sql>" for n in range(500)))
    job(
        "MARKUP",
        f"""<query id="rows" label={quoteattr(MARKUP)}>select '$VAR_TEXT' as "&lt;img src=x>"</query>
        <target id="load" from="rows" table="markup" mode="overwrite"/>
        <controlTest id="test" type="metric" group={quoteattr(MARKUP)}><actual>select '{text}'</actual></controlTest>
        <sql id="bad" after="load">select cast('{text}' as int)</sql>""",
        f"<description>{text}</description><tag>{text}</tag><jobVariable name='VAR_TEXT'>{text}</jobVariable>",
    )
    job("SCRIPT", "<easySql id='script' file='script.sql'/>")
    (folder / "script.sql").write_text("-- target=log.one\n-- include=snippet.TEXT\n")
    (folder / "snippet.py").write_text(SNIPPET)
    (folder / "plain.py").write_text("from airflow.sdk import DAG\n\ndag = DAG('plain')\n")


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, postgres):
    site = GuardedAirflow(tmp_path_factory.mktemp("page"), postgres)
    site.environment["AIRFLOW_CONN_WAREHOUSE"] = site.warehouse
    write_jobs(site.dags)
    site.sql("""create table orders as
        select n as id, 100 * n as cents, timestamp '2026-02-28 12:00' + n * interval '1 day' as at
        from generate_series(1, 9) as n""")
    subprocess.run([sys.executable, "-c", PAST], env=site.environment, cwd=site.dags, check=True)
    with site.running(triggerer=False):
        site.set_paused("ORDERS", False)
        site.set_paused("plain", True)
        yield site


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def admins_page(airflow, browser):
    return signed_in(browser, airflow, "admin")


@pytest.fixture
def admin(airflow, admins_page):
    """Fails the test if one of our frames raised, broke its content policy, or asked any other server for anything."""
    page, wrongs = admins_page, []
    listeners = {
        "pageerror": lambda error: "/eltmaestro/static/" in (error.stack or "") and wrongs.append(error),
        "console": lambda line: "Content Security" in line.text and wrongs.append(line.text),
        "request": lambda request: (
            request.frame.url.startswith(f"{airflow.url}/eltmaestro/")
            and not request.url.startswith(airflow.url)
            and wrongs.append(request)
        ),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_tab(dag_id):
        page.goto(f"{airflow.url}/dags/{dag_id}")
        page.get_by_role("link", name="ELTMaestro", exact=True).click()
        return page.frame_locator("iframe")

    def open_alone(path):
        page.goto(f"{airflow.url}/eltmaestro{path}")
        return page

    yield SimpleNamespace(page=page, open_tab=open_tab, open_alone=open_alone)
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert wrongs == []


def step(frame, key):
    return frame.locator(f'[data-step="{key}"]')


def find(frame, key):
    frame.get_by_placeholder("Find a step").fill(key)
    frame.get_by_placeholder("Find a step").press("Enter")


def section(frame, title):
    frame.locator(".sections").get_by_text(title, exact=True).click()
    expect(frame.locator(".sections [aria-current]")).to_have_text(title)


def test_the_simple_auth_managers_roles_hold(airflow):
    def statuses(user):
        client = airflow.client(user)
        return [client.get(f"/dags/ORDERS{path}").status_code for path in SECTIONS]

    assert statuses("admin") == [200] * 9
    assert statuses("viewer") == [200] * 8 + [403]
    assert statuses(None) == [401] * 9


def test_the_bundle_is_compressed_and_kept_until_its_address_changes(airflow):
    client = airflow.client("viewer")
    listed = client.get("/jobs")
    script = client.get(re.search(r"/static/page.js\?v=\w+", listed.text)[0])
    assert script.headers["Content-Encoding"] == "gzip"
    assert ("immutable" in script.headers["Cache-Control"], listed.headers["Cache-Control"]) == (
        True,
        "private, no-cache",
    )


def test_the_api_server_runs_none_of_a_jobs_python(airflow):
    for path in ("", "/graph", "/next", "/step?id=script", "/reload?start=2026-03-01"):
        assert airflow.client("admin").get(f"/dags/SCRIPT{path}").status_code == 200
    executed = airflow.home / "executed.txt"
    assert set(patiently(lambda: executed.exists() and executed.read_text().split())) == {"client"}


def test_a_viewer_sees_no_reload_and_cannot_trigger_one(airflow, browser):
    page = signed_in(browser, airflow, "viewer")
    page.goto(f"{airflow.url}/eltmaestro/dags/ORDERS")
    expect(page.locator(".step")).to_have_count(5)
    expect(page.locator("[data-reload], #reload")).to_have_count(0)
    body = {"logical_date": None, "conf": {"RELOAD_FROM": "2026-03-01"}}
    assert page.request.post(f"{airflow.url}/api/v2/dags/ORDERS/dagRuns", data=body).status == 403
    page.close()


def test_the_tab_shows_history_steps_variables_tests_and_changes(admin):
    frame = admin.open_tab("ORDERS")
    expect(frame.locator(".facts")).to_contain_text(re.compile(r"Complete through 5 March.*\d+ \w+ late", re.S))
    statuses = (r"missed\s+7 March", r"complete\s+backfill", "complete", r"missed\s+4 March.* to 5 March")
    expect(frame.locator(".history td.status")).to_have_text(
        [re.compile(text) for text in (*statuses, r"failed\s+override\s+new", "complete")]
    )
    expect(frame.locator("#tables td .bar")).to_have_count(2)
    expect(frame.locator("#tables .legend")).to_contain_text("due, and not loaded")
    frame.locator("tr[data-run='2']").click()
    expect(frame.locator(".report > .notice")).to_contain_text("oops")
    section(frame, "Variables")
    expect(frame.locator("tr.unusual")).to_contain_text(re.compile(r"\$VAR_RATE\s+oops\s+the trigger"))
    section(frame, "Overview")
    frame.locator("tr[data-run='3']").click()
    expect(step(frame, "load")).to_contain_text("4 rows")
    find(frame, "priced")
    expect(frame.locator(".section", has_text="Columns").locator("th")).to_have_text(["id", "cents", "at", "price"])
    expect(frame.locator(".section", has_text="Executed, by load")).to_contain_text("cents * 2")
    section(frame, "Tests")
    expect(frame.locator(".tests tbody td")).to_contain_text(["counted", "sales", "9", "5", "passed"])
    expect(frame.locator(".trend circle")).to_have_count(3)
    section(frame, "Next run")
    expect(frame.locator("tbody tr").first).to_contain_text(re.compile(r"VALIDITY\s*2026-03-06"))
    expect(frame.locator(".marks")).to_contain_text(re.compile(r"JOB_HIGH_WATERMARK_VALUE\s*up to 2026-03-06"))
    section(frame, "Changes")
    expect(frame.locator(".difference summary")).to_have_text(["changed step priced", "removed step gone"])
    expect(frame.locator("[data-of=priced] .old")).to_contain_text("cents + $VAR_RATE")
    expect(frame.locator("[data-of=priced] .new")).to_contain_text("cents * $VAR_RATE")
    expect(frame.locator(".step.changed")).to_have_attribute("data-step", "priced")
    expect(frame.locator(".step.removed")).to_have_attribute("data-step", "gone")
    frame.locator("[name=new]").last.check()
    expect(frame.locator("main")).to_contain_text("No step or setting differs")


def test_a_failed_run_of_sixty_steps_opens_on_the_statement_that_failed(admin):
    frame = admin.open_tab("WIDE")
    expect(frame.locator(".selected > .step")).to_have_attribute("data-step", "finance.total")
    failed = frame.locator(".code.failed")
    for part in (step(frame, "finance.total"), failed, frame.locator(".react-flow__minimap")):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(failed).to_contain_text("no_such_column")
    expect(frame.locator(".section", has_text="Executed")).not_to_contain_text("delete from")
    find(frame, "load_customer_orders_07")
    name = step(frame, "load_customer_orders_07").locator("strong")
    expect(name).to_be_in_viewport(ratio=0.99)
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
    frame.get_by_label("Full screen").click()
    admin.page.wait_for_function("document.fullscreenElement?.tagName === 'IFRAME'")
    frame.get_by_label("Leave full screen").click()


def test_the_view_is_in_airflows_address(admin):
    frame, page = admin.open_tab("ORDERS"), admin.page
    frame.locator("tr[data-run='3']").click()
    expect(frame.locator("#run h2")).to_have_text("Run 3")
    for key in ("load", "counted"):
        find(frame, key)
        expect(frame.locator(".report h3")).to_have_text(key)
    section(frame, "Tests")
    assert page.url.endswith("/dags/ORDERS/plugin/eltmaestro#section=tests&run=3")
    page.go_back()
    expect(frame.locator(".report h3")).to_have_text("counted")
    page.reload()
    expect(frame.locator(".report h3")).to_have_text("counted")
    expect(frame.locator("#run h2")).to_have_text("Run 3")
    page.go_back()
    expect(frame.locator(".report h3")).to_have_text("load")
    page.evaluate("history.replaceState(history.state, '', location.pathname + '?limit=5')")  # As Airflow's grid does.
    expect(page).to_have_url(re.compile(r"limit=5#run=3&step=load"))
    page.evaluate("location.hash = 'run=999'")
    expect(frame.locator("main")).to_contain_text("has no run 999")


def test_a_new_run_appears_by_itself_even_after_an_outage_and_each_item_has_its_own_log(airflow, admin):
    frame, page = admin.open_tab("LOOP"), admin.page
    expect(frame.locator(".step.idle")).to_have_count(1)
    frame.get_by_label("Zoom out").click()
    frame.get_by_text("Reload from a date").click()
    frame.locator("[name=start]").fill("2026-03-02")
    page.route("**/eltmaestro/**", lambda route: route.abort())
    airflow.trigger("LOOP")
    expect(frame.get_by_role("alert")).to_contain_text("Airflow cannot be reached")
    viewport = frame.locator(".react-flow__viewport").get_attribute("style")
    page.route("**/eltmaestro/**", lambda route: route.fulfill(status=401))
    expect(frame.get_by_role("alert")).to_contain_text("Your sign-in has expired")
    page.unroute("**/eltmaestro/**")
    expect(frame.locator("#run > header .pill")).to_have_text("complete")
    expect(step(frame, "regions")).to_contain_text("2 items")
    expect(frame.get_by_role("alert")).to_have_count(0)
    expect(frame.locator(".react-flow__viewport")).to_have_attribute("style", viewport)
    expect(frame.locator("dialog[open] [name=start]")).to_have_value("2026-03-02")
    frame.get_by_role("button", name="Cancel").click()
    frame.get_by_label("Unfold regions").click()
    for item, other in (("south", "north"), ("north", "south")):
        step(frame, f"regions[{item}]").click()
        expect(frame.locator(".log")).to_contain_text(f"working on {item}")
        expect(frame.locator(".log")).not_to_contain_text(f"working on {other}")
    expect(frame.locator(".log time").first).to_have_text(re.compile(r"\d\d:\d\d:\d\d UTC"))
    page.go_back()
    expect(frame.locator(".report h3")).to_have_text("south")


def test_a_reload_is_checked_triggered_and_followed_to_its_log(airflow, admin):
    airflow.sql("update orders set cents = 1 where id in (2, 4)")
    frame = admin.open_tab("ORDERS")
    frame.locator("#run-3 [data-reload]").click()
    expect(frame.locator("output .plan")).to_contain_text("from 2026-03-02 up to 2026-03-06 is replaced")
    frame.locator("[name=end_time]").fill("10:30")
    expect(frame.locator("output")).to_contain_text("2026-03-06 10:30")
    frame.locator("[name=end_time]").fill("")
    frame.locator("[name=end][type=date]").press("Backspace")
    expect(frame.locator("output")).to_contain_text("The end is not a whole date")
    expect(frame.get_by_text("Trigger the reload")).to_be_disabled()
    frame.locator("[name=end]").fill("2026-03-03")
    expect(frame.locator("output .plan")).to_contain_text("from 2026-03-02 up to 2026-03-03 is replaced")
    frame.get_by_text("Trigger the reload").click()
    admin.page.wait_for_url("**/runs/*/plugin/eltmaestro-run")
    expect(frame.locator("tr.chosen")).to_contain_text(re.compile(r"complete\s+reload"))
    assert airflow.sql("select id from dw.orders where cents = 1") == [(2,)]
    find(frame, "load")
    expect(frame.locator(".log")).to_contain_text("[load] COMPLETE: 1 inserted, 1 deleted")
    admin.page.reload()
    frame.get_by_text("open in Airflow").click()
    admin.page.wait_for_url("**/tasks/load?try_number=1")


def test_the_list_finds_jobs_and_leads_to_a_childs_run(admin, airflow):
    admin.page.goto(airflow.url)
    admin.page.get_by_role("link", name="ELT jobs").click()
    frame = admin.page.frame_locator("iframe")
    names = frame.locator(".jobs b")
    expect(names).to_have_text(["CHILD", "FAMILY", "FINANCE", "LONG", "LOOP", "MARKUP", "ORDERS", "SCRIPT", "WIDE"])
    expect(frame.locator("#job-ORDERS")).to_contain_text(re.compile(r"sales.*POSTGRES · DAILY.*5 March.*late", re.S))
    admin.page.set_viewport_size({"width": 900, "height": 768})
    assert max(names.evaluate_all("names => names.map(name => name.getClientRects().length)")) == 1
    assert frame.locator(".scroll").evaluate("list => list.scrollWidth <= list.clientWidth")
    admin.page.set_viewport_size(SCREEN)
    frame.get_by_text("warned 1").click()
    expect(names).to_have_text(["FAMILY"])
    admin.page.reload()
    expect(names).to_have_text(["FAMILY"])
    admin.page.go_back()
    expect(names).to_have_count(9)
    frame.get_by_label("Search").fill("fam")
    frame.get_by_label("Search").press("Enter")
    expect(names).to_have_text(["FAMILY"])
    frame.get_by_text("FAMILY").click()
    expect(frame.locator("#run > header .pill.warned")).to_have_text("complete, test failed")
    expect(frame.locator(".step.warned")).to_have_attribute("data-step", "same")
    find(frame, "child")
    frame.locator(".chips a").click()
    expect(frame.locator("h2").first).to_contain_text(re.compile(r"FAMILY\s+.\s+CHILD, run"))
    step(frame, "put").click()
    expect(frame.locator(".report")).to_contain_text("integer")
    for _ in range(4):
        admin.page.go_back()
    expect(frame.get_by_label("Search")).to_have_value("fam")


def test_the_page_follows_airflows_theme(admin):
    frame = admin.open_tab("CHILD")
    for scheme, ink in (("dark", "rgb(230, 235, 244)"), ("light", "rgb(23, 32, 46)")):
        admin.page.emulate_media(color_scheme=scheme)
        expect(admin.page.locator("html")).to_have_class(scheme)
        expect(frame.locator("body")).to_have_css("color", ink)
    admin.page.evaluate("localStorage.theme = 'dark'")
    admin.page.reload()
    expect(frame.locator("html")).to_have_class("dark")
    admin.page.evaluate("localStorage.removeItem('theme')")


def test_text_stays_text(admin, airflow):
    run = airflow.history("MARKUP")[0]["run"]
    steps = (f"/dags/MARKUP#run={run}&step={key}" for key in ("rows", "load", "bad", "test"))
    for path in ("/jobs", "/dags/MARKUP", "/dags/MARKUP/variables", "/dags/MARKUP/tests", *steps):
        page = admin.open_alone(path)
        expect(page.locator(".report" if "#" in path else "body")).to_contain_text("<img src=x")
        assert page.locator("body img, body script").count() == 0, path
    refusal = airflow.client("admin").get("/dags/MARKUP/reload", params={"start": MARKUP})
    assert "&lt;img" in refusal.text and "<img" not in refusal.text
    assert "default-src 'none'" in refusal.headers["Content-Security-Policy"]


def test_a_job_of_500_steps_that_never_ran_and_a_dag_that_is_no_job(admin):
    page = admin.open_alone("/dags/LONG")
    expect(page.locator(".react-flow__minimap-node")).to_have_count(500)
    find(page, "s499")
    expect(page.locator(".report pre")).to_contain_text("select 499")
    expect(admin.open_alone("/dags/plain").locator("body")).to_contain_text("not an ELTMaestro job")
