import pytest

from scripts.simulate import Simulator


@pytest.fixture(scope="session")
def simulator():
    return Simulator(seed=7)


@pytest.fixture(scope="session")
def simulated(simulator):
    """600 slides: enough tiles that the index leaves most of them out."""
    return [matrix for _, matrix in simulator.archive(600)]
