"""The page says how far a job is complete, how late that is, and which runs were missed."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from eltmaestro_provider.ui.freshness import Freshness
from tests.support.world import DAILY

ONE = "<sql id='a'>select 1</sql>"
NIGHTLY = "<schedule cron='0 2 * * *'/>"
at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("end", "due", "says", "late"),
    [
        ("2026-12-30", "2026-12-30", "29 December", ""),
        ("2026-12-30", "2026-12-31", "29 December", "1 day late"),
        ("2026-01-01", "2026-12-01", "31 December 2025", "11 months late"),
        ("2024-03-01", "2024-03-03", "29 February 2024", "2 days late"),
        ("2026-12-30 14:00", "2026-12-31 11:00", "30 December, 13:59", "21 hours late"),
        ("2026-12-30 14:00:30", "2026-12-30 14:05", "30 December, 14:00:29", "4 minutes late"),
        ("2026-03-29", "2026-03-30", "28 March", "1 day late"),
        ("2026-03-29 01:00", "2026-03-29 04:00", "29 March, 00:59", "2 hours late"),
        ("1970-01-01", "2026-12-31", "nothing yet", ""),
    ],
)
def test_the_last_moment_that_is_loaded_is_named(end, due, says, late):
    freshness = Freshness(at(due), at("2026-12-31 12:00"), ZoneInfo("Europe/Berlin"))
    assert (freshness.through(at(end)), freshness.lateness(at(end))) == (says, late)


def lateness(tab, now):
    """The overview and the list must agree."""
    tab.now = now
    overview, listed = (re.findall(r"\d+ \w+ late", tab.text(path))[:1] for path in ("/dags/MAIN", "/jobs"))
    assert overview == listed
    return "".join(overview)


def missed(tab, now):
    tab.now = now
    return re.findall(r"missed (\d.*?) From", tab.text("/dags/MAIN"))


def test_a_job_is_late_once_its_run_is_due_in_its_own_zone(duck, tab):
    duck.job(ONE, f"{DAILY}<timezone>Asia/Tokyo</timezone><lag>2h</lag><schedule cycle='true'/>")
    duck.run("2026-12-30 02:00")
    assert "Complete through 29 December" in tab.text("/dags/MAIN")
    assert "29 December Asia/Tokyo" in tab.text("/jobs")
    assert (lateness(tab, "2026-12-30 17:05"), missed(tab, "2026-12-30 17:05")) == ("", [])
    assert (lateness(tab, "2026-12-30 17:15"), missed(tab, "2026-12-30 17:15")) == (
        "1 day late",
        ["31 December, 02:00"],
    )


def test_a_job_that_loads_whole_months_is_not_late_within_one(duck, tab):
    duck.job("<sql id='a'>select '$JOB_CUTOFF_MONTH_END_TS'</sql>", DAILY)
    duck.run("2026-11-01 01:00")
    assert lateness(tab, "2026-11-20") == ""
    assert lateness(tab, "2026-12-02") == "1 month late"


@pytest.mark.parametrize("head", [NIGHTLY, f"<batchType>HOUR</batchType>{NIGHTLY}"])
def test_a_night_is_missed_by_the_cron_whatever_the_cycle(duck, tab, head):
    duck.job(ONE, head)
    for day in (1, 2, 4):
        duck.run(f"2026-12-0{day} 02:00")
    assert missed(tab, "2026-12-05 01:00") == ["3 December, 02:00"]
    assert lateness(tab, "2026-12-05 01:00") == ""


def test_a_day_without_a_firing_is_not_missed_and_a_reload_does_not_stand_for_one(duck, tab):
    duck.job(ONE, f"{DAILY}<schedule cron='0 2 * * mon-fri'/>")
    duck.run("2026-12-04 02:00")
    duck.run("2026-12-07 02:00")
    duck.run("2026-12-08 09:00", RELOAD_FROM="2026-12-01", RELOAD_TO="2026-12-02")
    assert missed(tab, "2026-12-09 12:00") == ["8 December, 02:00 to 9 December, 02:00"]


def test_a_job_on_request_is_not_late_for_a_reload_of_an_old_range(duck, tab):
    duck.job(ONE)
    duck.run("2026-12-01")
    duck.run("2026-12-08", RELOAD_FROM="2026-11-01", RELOAD_TO="2026-11-02")
    assert (lateness(tab, "2026-12-20"), missed(tab, "2026-12-20")) == ("", [])


def test_an_hour_that_daylight_saving_skips_is_not_missed(duck, tab):
    duck.job(ONE, "<batchType>HOUR</batchType><timezone>Europe/Berlin</timezone>")
    duck.run("2026-03-29 01:00")
    duck.run("2026-03-29 03:00")
    assert missed(tab, "2026-03-29 01:30") == []


BERLIN = "<timezone>Europe/Berlin</timezone>"
ON_CYCLE = "<schedule cycle='true'/>"


# The run's clock is a wall time of the job, and the times at which the page is read are in UTC.
@pytest.mark.parametrize(
    ("head", "clock", "says", "expected"),
    [
        pytest.param(
            f"<batchType>HOUR</batchType>{ON_CYCLE}",
            "2026-06-01 10:00",
            "1 June, 09:59",
            {
                "2026-06-01 11:09": ("", []),
                "2026-06-01 13:11": ("3 hours late", ["1 June, 11:00 to 1 June, 13:00"]),
            },
            id="hourly",
        ),
        pytest.param(
            f"<batchType>WEEK</batchType>{ON_CYCLE}",
            "2026-06-01",
            "31 May",
            {"2026-06-07 23:00": ("", []), "2026-06-08 00:11": ("7 days late", ["8 June"])},
            id="weekly",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "<batchType>MONTH</batchType><schedule cron='0 6 3 * *'/>",
            "2026-01-03 06:00",
            "31 December 2025",
            {
                "2026-02-03 05:00": ("", []),
                "2026-03-03 07:00": ("2 months late", ["3 February, 06:00 to 3 March, 06:00"]),
            },
            id="monthly, on the third",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            DAILY,
            "2026-06-01 09:00",
            "31 May",
            {"2026-06-02 09:05": ("", []), "2026-06-02 09:11": ("1 day late", ["2 June"])},
            id="started by hand",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            f"<batchType>HOUR</batchType>{BERLIN}{ON_CYCLE}",
            "2026-10-25 02:00",
            "25 October, 01:59:58",
            {"2026-10-25 00:30": ("", [])},
            id="a window stops before the hour that repeats",
        ),
        pytest.param(
            f"{DAILY}{BERLIN}<lag>4h</lag><schedule cron='0 4 * * *'/>",
            "2026-03-29 04:00",
            "27 March",
            {"2026-03-29 12:00": ("", []), "2026-03-30 02:11": ("2 days late", ["30 March, 04:00"])},
            id="a lag is elapsed time",
        ),
        pytest.param(
            f"{DAILY}{BERLIN}<schedule cron='30 2 * * *'/>",
            "2026-03-28 02:30",
            "27 March",
            {"2026-03-29 01:20": ("", []), "2026-03-29 01:41": ("1 day late", ["29 March, 03:30"])},
            id="a skipped firing comes later",
        ),
    ],
)
def test_a_job_is_late_only_by_what_its_runs_would_have_loaded(duck, tab, head, clock, says, expected):
    duck.job(ONE, head)
    duck.run(clock)
    assert {now: (lateness(tab, now), missed(tab, now)) for now in expected} == expected
    assert f"Complete through {says} " in tab.text("/dags/MAIN")


def test_a_paused_job_is_late_and_says_why(duck, tab):
    duck.job(ONE, DAILY + NIGHTLY)
    duck.run("2026-12-29 02:00")
    tab.is_paused = True
    assert "Complete through 28 December 2 days late paused" in tab.text("/dags/MAIN")
