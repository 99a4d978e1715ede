"""Everything here starts from a clone, so it tests what is committed."""

import os
import shutil
import subprocess

import pytest

from deployment.hosts import ROOT, make, throwaway_host

CLONE = "build/deployment/clone"


@pytest.fixture(scope="session")
def clone():
    if os.geteuid() != 0:
        pytest.fail("these tests need root, for namespaces with several users")
    shutil.rmtree(ROOT / CLONE, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), ROOT / CLONE], check=True)
    return ROOT / CLONE


@pytest.fixture(scope="session")
def packages(clone):
    """The directory with the .deb files, relative to the checkout."""
    make(clone, "deb")
    return f"{CLONE}/build/deb"


@pytest.fixture(scope="session")
def built(clone):
    """The clone after make, relative to the checkout."""
    make(clone)
    return CLONE


@pytest.fixture
def host(clone):
    with throwaway_host() as host:
        yield host
