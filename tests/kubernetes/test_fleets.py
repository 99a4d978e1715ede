"""The chart's relays, and its copies of a store."""

from kubelab.installation import STORE, new_files
from kubelab.pods import inline


def test_relays(empty):
    first, *others = empty.cluster.nodes
    empty.place(stores=[first], mounts=others)
    empty.helm(relays={"enabled": True})
    with empty.reading() as reader:
        relays = {f"{node.address}:7472" for node in others}
        empty.cluster.wait_until("it uses them", lambda: empty.servers_in_use() == relays)
        for name in ("relay", "node", "server"):
            empty.restart(name)
            reader.check()
        empty.pod("relay").kill(empty.node, "relay")


def test_sync_makes_a_store_that_can_stand_in(empty):
    source, copy, node = empty.cluster.nodes
    empty.place(stores=[source], mounts=[node])
    files = new_files()
    empty.write("upload", files, top="/tmp")
    empty.on_stores(f"rdmafsctl publish /tmp/upload {STORE}/llama")
    empty.place(stores=[source, copy], mounts=[node])
    empty.label([copy], "sync")
    empty.helm(sync={"from": f"{source.address}:/models", "every": "1s"})
    reader = empty.reader(inline("llama"), files)
    empty.cluster.wait_until("it is copied", copy.host.path(f"{STORE}/llama").is_symlink)
    both = {f"{store.address}:7471" for store in (source, copy)}
    empty.cluster.wait_until("it knows both", lambda: empty.servers_in_use() == both)
    gone = empty.pod("server", source)
    empty.label([source], "store", None)
    gone.wait_until_gone()
    reader.check(1)
