import pytest
from fastapi.testclient import TestClient

from eltmaestro_provider.designer.app import create_app

TOKEN, PORT = "a-token-for-tests", 8765


@pytest.fixture
def designer_in():
    """Return a function that opens the designer on a folder, and gives a client that has its token."""

    def open_designer(folder):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return TestClient(create_app(folder, TOKEN), base_url=f"http://127.0.0.1:{PORT}/api/", headers=headers)

    return open_designer
