"""Clusters for the cases. One that has seen a failure is described, and never used again."""

import contextlib

import pytest

from kubelab import cluster as clusters
from kubelab import machines
from kubelab.installation import Installation
from rig.prerequisites import require


class SharedInstallation:
    """Cases that ask for the same kind in a row have the same one, and leave it as they find it."""

    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._kind = self._installation = None

    @contextlib.contextmanager
    def lend(self, case, kind=None, nodes=3):
        """Nodes 1 and 2 are stores, and 2 and 3 have mounts. Without a kind it is not shared."""
        if not kind or kind != self._kind:
            self.discard()
            cluster = self._stack.enter_context(clusters.running(nodes))
            self._installation = Installation(cluster)
            if kind:
                self._install(kind)
        self._kind = None
        yield self._installation
        if case.has_failed:
            print(self._installation.describe())
        else:
            self._kind = kind

    def _install(self, kind):
        installation, nodes = self._installation, self._installation.cluster.nodes
        installation.place(stores=nodes[:2], mounts=nodes[1:])
        try:
            if kind == "chart":
                access = {"tenant": ["allowed"]}
                installation.helm(access=access, nodes={"resident": "64Mi"})
            else:
                installation.apply_manifests()
        except AssertionError:
            print(installation.describe())
            raise

    def discard(self):
        self._kind = None
        self._stack.close()


@pytest.fixture(scope="module")
def shared():
    require(machines.missing_prerequisite())
    installation = SharedInstallation()
    yield installation
    installation.discard()


@pytest.fixture
def chart(request, shared):
    with shared.lend(request.node, "chart") as installation:
        yield installation


@pytest.fixture(scope="module", params=["chart", "manifests"])
def kind(request):
    return request.param


@pytest.fixture
def either(request, shared, kind):
    """The chart, and then the plain manifests."""
    with shared.lend(request.node, kind) as installation:
        yield installation


@pytest.fixture
def empty(request, shared):
    """A new cluster without rdmafs. The module's NODES says how large."""
    with shared.lend(request.node, nodes=getattr(request.module, "NODES", 3)) as installation:
        yield installation
