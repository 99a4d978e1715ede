from pathlib import Path

import pytest

from rig import sites
from rig.publishing import Store


@pytest.fixture(scope="session")
def shared_site(namespaces):
    with sites.in_namespaces() as site:
        yield site


@pytest.fixture
def store(shared_site, tmp_path):
    """A store on which no server runs."""
    return Store(shared_site.server, tmp_path)


@pytest.fixture
def served(cluster):
    """A store whose `models` is what `cluster.serve()` exports."""
    return Store(cluster.site.server, Path(cluster.root()).parent)
