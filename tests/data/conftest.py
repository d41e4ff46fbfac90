import pytest

from tests.data.servers import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running
