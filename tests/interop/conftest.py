import pytest

import minigrad as mg


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)
