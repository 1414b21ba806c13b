import pytest

import peterka
from plants import PLANTS


@pytest.fixture(params=["ARX", "Auto"])
def model(request):
    """Each model that must be right with no settings."""
    return getattr(peterka, request.param)


@pytest.fixture(params=PLANTS, ids=["P", "ringing"])
def plant(request):
    return request.param
