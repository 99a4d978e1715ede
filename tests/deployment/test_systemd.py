"""The package under a real systemd, on verbs. The cases share one guest, and build on the first."""

import json

import pytest

from deployment.hosts import ROOT, commands_in, guest_with_systemd
from rig.waiting import wait_until

STORED, MODEL = "/srv/models/llama/model.safetensors", "/mnt/models/llama/model.safetensors"
SERVER = "-s /run/rdmafs-server/control"


def install(host, packages):
    return host.sh(f"dpkg --force-depends --install {ROOT / packages}/rdmafs_*.deb")


@pytest.fixture(scope="module")
def host(packages):
    with guest_with_systemd() as host:
        host.sh(f"""
            echo 10.71.0.1 store1 >>/etc/hosts
            {ROOT}/tools/demo/sample-model /srv/models/llama 12
            chown 4321 {STORED} && chmod 600 {STORED}
        """)
        install(host, packages)
        yield host
        print(host.attempt("journalctl --no-pager --lines=150").stdout)


def stats(host, which="-m /mnt/models"):
    return json.loads(host.sh(f"rdmafsctl {which} --json stats"))


def server_pid(host):
    return host.sh("systemctl show --value -p MainPID rdmafs-server")


def test_from_a_package_to_a_monitored_mount(host):
    assert server_pid(host) == "0"
    on_store, on_client = commands_in("install.md", "From a package to a monitored mount")
    # No waiting: systemctl returns once the server has said that it is ready.
    host.sh(f"{on_store}\nrdmafsctl {SERVER} status --check")
    assert "\nrdmafs_" in host.sh(on_client)
    assert host.sh("findmnt -n -o FSTYPE /mnt/models").split() == ["autofs", "fuse.rdmafs"]
    host.sh(f"cmp {MODEL} {STORED}; curl -fsS http://127.0.0.1:9471/metrics")


def test_sandbox_allows_verbs_leases_and_locked_memory(host):
    carrying = {link["transport"] for link in stats(host)["links"] if link["bytes"]}
    assert carrying == {"verbs"}
    assert stats(host, SERVER)["io"]["engine"] == "threads"
    pid = server_pid(host)
    host.sh(f"exec 3<{MODEL}; grep -E 'LEASE +ACTIVE +READ +{pid} ' /proc/locks")
    default_limit_kib = 8192
    assert int(host.sh(f"grep VmPin /proc/{pid}/status").split()[1]) > default_limit_kib


def test_sandbox_confines(host):
    pid = server_pid(host)
    status = dict(line.split(":", 1) for line in host.sh(f"cat /proc/{pid}/status").splitlines())
    assert "0" not in status["Uid"].split()
    assert status["Seccomp"].strip() == "2"
    assert int(status["CapEff"], 16).bit_count() == 3
    inside = f"nsenter --target {pid} --mount"
    assert host.sh("cat /etc/shadow")
    assert host.attempt(f"{inside} cat /etc/shadow").stdout == ""
    assert "Read-only" in host.attempt(f"{inside} touch /srv/models/x").stderr


def test_root_finds_the_server_unaided(host):
    host.sh(f"rdmafsctl prepare {STORED}; ls /var/lib/rdmafs-server/digests/*")


def test_reload_takes_an_export_and_refuses_a_mistake(host):
    host.sh("""
        sed -i 's|"models":|"again": "/srv/models", &|' /etc/rdmafs/server.json
        systemctl reload rdmafs-server
        cp /etc/rdmafs/server.json /tmp/good
        echo mistake >>/etc/rdmafs/server.json
    """)
    assert not host.succeeds("systemctl reload rdmafs-server")
    host.sh("cp /tmp/good /etc/rdmafs/server.json")
    assert {export["name"] for export in stats(host, SERVER)["exports"]} == {"again", "models"}


def test_commands_for_checking_a_host(host):
    for block in commands_in("rdma-hosts.md", "Checking"):
        print(host.sh(block))


def test_upgrade_restarts_the_server_and_moves_the_mount(host, packages):
    before = server_pid(host), stats(host)["pid"]
    host.sh(f"""
        cp {STORED} /srv/models/unread
        exec 3</mnt/models/unread
        dpkg --force-depends --install {ROOT / packages}/rdmafs_*.deb
        cmp - {STORED} <&3
    """)
    assert server_pid(host) not in ("0", before[0])
    assert stats(host)["pid"] != before[1]


def test_mount_logs_to_the_journal(host):
    host.sh("systemctl stop rdmafs-server")
    since = host.sh("date +@%s")
    host.sh("systemctl start rdmafs-server")
    command = f"journalctl -t rdmafs _TRANSPORT=syslog --since={since}"
    wait_until("the mount logs the server's return", lambda: "store1" in host.sh(command))


def test_automount_mounts_again(host):
    host.sh("systemctl stop mnt-models.mount")
    assert host.sh("findmnt -n -o FSTYPE /mnt/models") == "autofs"
    host.sh(f"cmp {MODEL} {STORED}")


def test_supervisor_and_worker_in_units_of_their_own(host):
    (block,) = commands_in("install.md", "A supervisor apart from its worker")
    host.sh(block)
    wait_until("it serves", lambda: host.succeeds("rdmafsctl -m /mnt/weights status --check"), 300)
    host.sh(f"""
        exec 3</mnt/weights/llama/model.safetensors
        unit=rdmafs-supervisor@mnt-weights
        systemctl kill --signal=KILL $unit
        until [ $(systemctl show --value -p NRestarts $unit) = 1 ]; do sleep 1; done
        until systemctl is-active $unit; do sleep 1; done
        systemctl restart rdmafs-worker@mnt-weights
        cmp - {STORED} <&3
    """)
    host.sh("systemctl stop rdmafs-supervisor@mnt-weights")
    assert not host.succeeds("findmnt /mnt/weights")
