"""The caller's memory under RLIMIT_MEMLOCK, and across the regions that it is registered in."""

import json

import pytest

from rig import library
from rig.cluster import program
from rig.library import Reader, remote_name
from rig.remote.content import MIB, File

pytestmark = pytest.mark.verbs_only

FILE = File("weights.bin", 6 * MIB + 4321)
LIMITED = ["prlimit", f"--memlock={12 * MIB}", "setpriv", "--bounding-set=-ipc_lock"]
OPTIONS = "transport=verbs,devices=rxe0,memory=4M"

ACROSS_REGIONS = """
import mmap, sys, rdmafs
memory, place = mmap.mmap(-1, 260 << 20, mmap.MAP_PRIVATE), (254 << 20) + 12345
with rdmafs.open(sys.argv[1], sys.argv[2]) as file, file.registered(memory):
    assert file.read_into([(0, memoryview(memory)[place:][: 5 << 20])]) == [5 << 20]
    stats = file.stats()
assert (stats["bytes"]["direct"], stats["failovers"]) == (5 << 20, 0), stats
assert memory[place : place + (5 << 20)] == open(sys.argv[3], "rb").read(5 << 20)
"""


def test_registration_over_the_limit_names_it_and_the_fix(cluster):
    cluster.publish(FILE)
    reader = Reader(cluster, remote_name([cluster.serve()], FILE.name), FILE, OPTIONS, LIMITED)
    assert reader.process.wait() == 1
    for words in "cannot register 12.11 MiB", "(RLIMIT_MEMLOCK) is 12 MiB", "ulimit -l":
        assert words in reader.process.log()


@pytest.mark.parametrize(("buffer", "kind"), [("4M", "direct"), ("64M", "copied")])
def test_what_cannot_be_registered_is_copied_and_still_read_by_rdma(cluster, buffer, kind):
    cluster.publish(FILE)
    command = [program("rdmafsctl"), "--json", "bench", "--time=0", f"--buffer={buffer}"]
    command += ["-o", OPTIONS, remote_name([cluster.serve()], FILE.name)]
    status, output = cluster.run(cluster.site.client, *LIMITED, *command)
    assert status == 0, output
    stats = json.loads(output.splitlines()[-1])["stats"]
    assert (stats["bytes"][kind], stats["transport"]["active"]) == (FILE.size, "verbs")
    assert ("copied once more" in output) == (kind == "copied")


def test_reads_land_across_the_border_of_two_regions(cluster):
    cluster.publish(FILE)
    arguments = [remote_name([cluster.serve()], FILE.name), OPTIONS]
    command = [*library.python_command(), "-c", ACROSS_REGIONS, *arguments]
    assert cluster.run(cluster.site.client, *command, library.local_copy(cluster, FILE)) == (0, "")
