"""A real Airflow that asks people to sign in, served under a path, and Chromium to look at it."""

import json
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from tests.support.airflow import Airflow
from tests.support.processes import missing_engine

ROLES = {"admin": "admin", "viewer": "viewer"}
PASSWORD = "only-for-tests"
SCREEN = {"width": 1366, "height": 768}


class GuardedAirflow(Airflow):
    def __init__(self, home, postgres, environment=()):
        super().__init__(home, postgres, dict(environment))
        self.url += "/under/here"
        self.api.base_url = f"{self.url}/api/v2"
        (home / "passwords.json").write_text(json.dumps(dict.fromkeys(ROLES, PASSWORD)))
        settings = {
            "API__BASE_URL": self.url,
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__PARALLELISM": "2",
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "false",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, ROLES.items())),
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        }
        self.environment |= {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self.environment["PYTHONPATH"] = str(Path(__file__).parents[2])

    def _token(self, user="admin"):
        with suppress(httpx.TransportError):
            answer = httpx.post(
                f"{self.url}/auth/token", json={"username": user, "password": PASSWORD}, trust_env=False, timeout=120
            )
            return answer.json()["access_token"]

    def client(self, user):
        """For the page's own routes. None is nobody."""
        headers = {"Authorization": f"Bearer {self._token(user)}"} if user else {}
        return httpx.Client(base_url=f"{self.url}/eltmaestro", headers=headers, trust_env=False, timeout=120)


class ManagedAirflow(GuardedAirflow):
    """As on a managed service: FAB keeps the users, and the API server has no DAGs folder."""

    def __init__(self, home, postgres):
        super().__init__(home, postgres)
        self.ledger = postgres.new_database(owner="ordinary")
        self.environment |= {
            "AIRFLOW_CONN_ELTMAESTRO_DEFAULT": self.ledger,
            "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        }

    def running(self, triggerer=True):
        # Airflow stores this path for each DAG. It leads nowhere for a process that starts in another folder.
        self.environment["AIRFLOW__CORE__DAGS_FOLDER"] = "/proc/self/cwd/dags"
        return super().running(triggerer)

    def create_database(self):
        super().create_database()
        person = ("--firstname=a", "--lastname=a", "--email=admin@example.org")
        self.command("users", "create", "--username=admin", f"--password={PASSWORD}", "--role=Admin", *person)

    def api_server(self, folder, environment):
        """It must find the ledger's connection in Airflow's database."""
        (elsewhere := folder / "api").mkdir()
        without_connections = {name: text for name, text in environment.items() if "AIRFLOW_CONN_" not in name}
        return super().api_server(elsewhere, without_connections)

    def add_user(self, name, **resources_by_action):
        """With a role of its own, as in `can_read=["DAG:ORDERS"]`."""
        actions = [
            {"action": {"name": action}, "resource": {"name": resource}}
            for action, resources in resources_by_action.items()
            for resource in resources
        ]
        self.call("POST", f"{self.url}/auth/fab/v1/roles", name=name, actions=actions)
        person = {"username": name, "first_name": name, "last_name": name, "email": f"{name}@example.org"}
        self.call("POST", f"{self.url}/auth/fab/v1/users", password=PASSWORD, roles=[{"name": name}], **person)


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        missing_engine("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


def signed_in(browser, airflow, user):
    page = browser.new_page(viewport=SCREEN)
    page.set_default_timeout(120_000)
    page.goto(f"{airflow.url}/auth/login")
    page.fill("[name=username]", user)
    page.fill("[name=password]", PASSWORD)
    page.click("[type=submit]")
    page.wait_for_url(lambda url: "/auth/" not in url)
    return page
