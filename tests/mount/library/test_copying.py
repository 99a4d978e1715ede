"""What the library copies into the caller's memory, it copies away from its loop."""

import pytest

from rig import library
from rig.remote.content import MIB, File

pytestmark = pytest.mark.tcp_only

# The thread that first writes to a page takes its fault, and the kernel counts those by thread.
READ_AND_COUNT_FAULTS = """
import mmap, pathlib, sys, rdmafs
def faults_of_the_loop():
    stats = [path.read_text().split() for path in pathlib.Path("/proc/self/task").glob("*/stat")]
    (count,) = [int(fields[9]) for fields in stats if fields[1] == "(rdmafs)"]
    return count
memory = mmap.mmap(-1, 16 << 20, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
with rdmafs.open(sys.argv[1], "transport=tcp") as file:
    before = faults_of_the_loop()
    assert file.read_into([(0, memory)]) == [len(memory)]
    faults = faults_of_the_loop() - before
    assert file.stats()["bytes"]["copied"] == len(memory)
assert faults < len(memory) // mmap.PAGESIZE // 4, faults
assert memory[:] == open(sys.argv[2], "rb").read()
"""


def test_the_loop_faults_in_none_of_the_callers_pages(cluster):
    file = cluster.publish(File("weights.bin", 16 * MIB))
    arguments = [
        library.remote_name([cluster.serve()], file.name),
        library.local_copy(cluster, file),
    ]
    command = [*library.python_command(), "-c", READ_AND_COUNT_FAULTS, *arguments]
    assert cluster.run(cluster.site.client, *command) == (0, "")
