import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from eltmaestro_provider.cli import browser
from eltmaestro_provider.cli.commands import trying_out
from eltmaestro_provider.designer import app, server

# This is the command, with a stand-in for the bundle, a route whose query never ends, and a lifespan.
PROGRAM = """
import duckdb, sys
from contextlib import asynccontextmanager
from pathlib import Path
from eltmaestro_provider.cli.console import start_airflow
from eltmaestro_provider.cli.main import main

with start_airflow(False):
    from eltmaestro_provider.designer import app, jobs

@asynccontextmanager
async def lifespan(_):
    yield
    Path("ended").touch()

@jobs.router.post("/hang")
def hang():
    Path("hanging").touch()
    duckdb.connect(config={"threads": 1}).execute("select sum(hash(range)) from range(10000000000000)")

app.BUNDLE, jobs.router.lifespan_context = Path("bundle").absolute(), lifespan
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def bundle(duck, monkeypatch):
    for name in ("designer.js", "designer.css"):
        monkeypatch.setattr(app, "BUNDLE", duck.write(f"bundle/{name}", "").parent)


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_what_keeps_the_designer_from_starting_is_explained(duck, taken_port):
    assert f"port {taken_port} cannot be used" in duck.cli("design", "--port", taken_port, status=2).err
    assert "there is no port 70000" in duck.cli("design", "--port", 70000, status=2).err
    assert "nowhere is not a folder" in duck.cli("design", "nowhere", status=2).err
    (app.BUNDLE / "designer.js").unlink()
    assert "has not been built" in duck.cli("design", "--port", 0, status=2).err


def test_a_taken_default_port_gives_way_to_a_free_one(duck, taken_port, monkeypatch):
    monkeypatch.setattr(server, "DEFAULT_PORT", taken_port)
    with server.DesignerServer(duck.folder, None) as designer:
        assert urlsplit(designer.address).port != taken_port
        assert httpx.get(designer.address, trust_env=False).status_code == 200


@pytest.mark.parametrize(("name", "is_terminal"), [("/usr/bin/lynx", True), ("www-browser", True), ("firefox", False)])
def test_no_browser_opens_in_a_pipe_and_no_text_browser_ever(monkeypatch, name, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setattr(webbrowser, "get", lambda: webbrowser.GenericBrowser(name))
    monkeypatch.setattr(browser, "threading", None)
    browser.open_in_browser("file:///nowhere")


def test_the_demo_serves_the_designer_on_its_folder_for_as_long_as_airflow(duck, monkeypatch, capfd):
    folder, answers = duck.job('<sql id="s">select 1</sql>', folder="airflow/dags").parent, []

    def use_and_interrupt(seconds):
        site, token = re.search(r"designer, open (.*)/\?token=(.*)", capfd.readouterr().out).groups()
        answers.append(
            httpx.post(f"{site}/api/jobs/list", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        )
        raise KeyboardInterrupt

    airflow = SimpleNamespace(wait=lambda: 0, poll=lambda: None)
    monkeypatch.setattr(trying_out, "subprocess", SimpleNamespace(Popen=lambda *command, **options: airflow))
    monkeypatch.setattr(trying_out, "_kill_group", lambda process: None)
    monkeypatch.setattr(trying_out, "_serves_dag", lambda url, password: True)
    monkeypatch.setattr(trying_out, "time", SimpleNamespace(sleep=use_and_interrupt))
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    trying_out._serve(duck.home, folder, 0)
    assert [job["name"] for job in answers[0].json()["jobs"]] == ["MAIN"]
    assert ("127.0.0.1", answers[0].url.port) not in listening(os.getpid())


def listening(pid):
    return [each.laddr for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT, signal.SIGINT]])
def test_design_serves_on_the_loopback_address_and_ends_cleanly_during_a_request(duck, signals):
    duck.job('<sql id="s">select 1</sql>')
    stand_in = duck.write("browser", '#!/bin/sh\nprintf %s "$*" > opening; mv opening opened\n')
    stand_in.chmod(0o755)
    duck.setenv("BROWSER", str(stand_in))
    reader, terminal = pty.openpty()
    command = [sys.executable, "-c", PROGRAM, "design", "--port", "0"]
    process = subprocess.Popen(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(terminal)
    try:
        with os.fdopen(reader, closefd=False) as output:
            address = output.readline().strip()
        site, port, token = re.fullmatch(r"(http://127\.0\.0\.1:(\d+))/\?token=([\w-]{40,})", address).groups()
        assert listening(process.pid) == [("127.0.0.1", int(port))]

        wait_for(duck.folder / "opened")
        redirect = Path((duck.folder / "opened").read_text().removeprefix("file://"))
        assert token not in str(redirect)
        assert address in redirect.read_text()
        assert redirect.parent.stat().st_mode & 0o077 == 0

        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
            assert client.get(address).status_code == 200
            assert [job["name"] for job in client.post(f"{site}/api/jobs/list").json()["jobs"]] == ["MAIN"]
            with pytest.raises(httpx.ReadTimeout):
                client.post(f"{site}/api/jobs/hang", timeout=0.2)
        wait_for(duck.folder / "hanging")
        for number in signals:
            process.send_signal(number)
            time.sleep(0.2)
        errors = process.communicate(timeout=20)[1]
    finally:
        process.kill()
        os.close(reader)
    assert process.returncode == 0
    assert errors.splitlines() == [f"That address opens the designer on {duck.folder}. Ctrl-C stops it."]
    assert (duck.folder / "ended").exists()
    assert not redirect.parent.exists()
    assert not (duck.home / "airflow.db").exists()
