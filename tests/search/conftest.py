import numpy as np
import pytest

from scripts.simulate import Simulator
from tests.search.archives import parts_of


@pytest.fixture(scope="session")
def simulator():
    return Simulator(seed=7, lesions=1)


@pytest.fixture(scope="session")
def simulated(simulator):
    """600 slides with planted lesions: enough tiles that the index leaves most of them out."""
    return [matrix for _, matrix in simulator.archive(600)]


@pytest.fixture(scope="session")
def parts(simulated):
    return parts_of(simulated, np.array_split(np.random.default_rng(0).permutation(600), 4))
