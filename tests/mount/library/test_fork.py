"""The Python module and the library in a child of a fork."""

from rig import library
from rig.library import remote_name
from rig.remote.content import MIB, File

SCRIPT = """
import errno, gc, multiprocessing, os, sys, threading
import rdmafs

source, transport = sys.argv[1:]


def connections():
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return sum("socket:" in link or "rdma_cm" in link for link in links)


def refused(code, call):
    try:
        call()
    except OSError as error:
        return error.errno == code and "fork" in str(error)


def child():
    global file
    assert connections() == before
    assert refused(errno.ECHILD, file.read) and refused(errno.ECHILD, client.listdir)
    registration.__exit__(None, None, None)
    client.close()
    del file
    gc.collect()
    if transport == "verbs":
        assert refused(errno.EBUSY, lambda: rdmafs.Client(source, "transport=verbs"))
    with rdmafs.Client(source, "qps=1") as own:
        assert own.open("small").read() == wanted
        assert own.stats()["transport"]["active"] == "tcp"


def hold_lock():
    with rdmafs._client._lock:
        held.set()
        forked.wait()


before = connections()
client = rdmafs.Client(source, f"transport={transport},qps=1")
file = client.open("small")
wanted = file.read()
registration = file.registered(bytearray(4096))
registration.__enter__()
assert connections() > before
held, forked = threading.Event(), threading.Event()
threading.Thread(target=hold_lock).start()
held.wait()
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
forked.set()
process.join()
assert process.exitcode == 0
assert file.read() == wanted
assert client.stats()["servers"][0]["failures"] == 0
registration.__exit__(None, None, None)
"""


def test_child_connects_for_itself_and_leaves_its_parent_alone(cluster):
    cluster.publish(File("small", MIB))
    command = [*library.python_command(), "-c", SCRIPT, remote_name([cluster.serve()])]
    assert cluster.run(cluster.site.client, *command, cluster.transport) == (0, "")
