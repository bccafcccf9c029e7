import pytest

from tests.support.pipes import Piped


@pytest.fixture
def piped(tmp_path):
    started = []

    def start(source, **options):
        started.append(Piped(tmp_path, source, **options))
        return started[-1]

    yield start
    for component in started:
        component.close()
