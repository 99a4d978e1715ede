"""What the library copies into the caller's memory, it copies off its loop, unless it is small."""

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


READ_SMALL_PIECES_AND_COUNT_WAKES = """
import pathlib, sys, rdmafs
piece = bytearray(4096)
with rdmafs.open(sys.argv[1], "transport=tcp") as file, open(sys.argv[2], "rb") as local:
    for offset in range(0, 64 * len(piece), len(piece)):
        assert file.read_into([(offset, piece)]) == [len(piece)]
        assert piece == local.read(len(piece))
    tasks = [path.read_text().split() for path in pathlib.Path("/proc/self/task").glob("*/status")]
(copier,) = [words for words in tasks if "rdmafs-copy" in words]
wakes = int(copier[copier.index("voluntary_ctxt_switches:") + 1])
assert wakes < 16, wakes
"""


def run_on_a_file(cluster, script, size):
    file = cluster.publish(File("weights.bin", size))
    arguments = [
        library.remote_name([cluster.serve()], file.name),
        library.local_copy(cluster, file),
    ]
    command = [*library.python_command(), "-c", script, *arguments]
    assert cluster.run(cluster.site.client, *command) == (0, "")


def test_the_loop_faults_in_none_of_the_callers_pages(cluster):
    run_on_a_file(cluster, READ_AND_COUNT_FAULTS, 16 * MIB)


def test_small_reads_wake_no_copying_thread(cluster):
    run_on_a_file(cluster, READ_SMALL_PIECES_AND_COUNT_WAKES, MIB)
