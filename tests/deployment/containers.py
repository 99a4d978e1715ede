"""Runs a pod's container in namespaces, with the mounts and privileges that its manifest gives."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from rig.waiting import wait_until

from .control_plane import Json
from .hosts import PATH, Host, Result, child_of, run_here

# A private mount on the node. The image of every container is the node's root.
RUNTIME = "/run/containers"
PROPAGATION = {None: "rprivate", "HostToContainer": "rslave", "Bidirectional": "rshared"}


def prepare_node(node: Host) -> None:
    node.sh(f"""
        mount --mkdir -t tmpfs --make-private runtime {RUNTIME}
        mount --mkdir --bind --make-private / {RUNTIME}/image
        touch {RUNTIME}/hosts
    """)


def _expand(word: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), word)


def _privileges(pod: Json, container: Json) -> list[str]:
    context = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    if context.get("privileged"):
        return []
    assert context["capabilities"]["drop"] == ["ALL"]
    added = [f"+{name.lower()}" for name in context["capabilities"].get("add", [])]
    return [
        *["setpriv", "--no-new-privs", "--clear-groups", "--inh-caps=-all"],
        f"--bounding-set={','.join(['-all', *added])}",
        f"--reuid={context.get('runAsUser', 0)}",
        f"--regid={context.get('runAsGroup', 0)}",
    ]


def _root_script(directory: str, container: Json, volumes: dict[str, str]) -> str:
    layers = f"lowerdir={RUNTIME}/image,upperdir=upper,workdir=work"
    lines = [
        f"mkdir -p {directory} && cd {directory} && mkdir upper work root",
        f"mount -n -t overlay -o {layers} root root",
        "mount -n -t proc proc root/proc",
        "mount -n --rbind --make-rprivate /dev root/dev",
        "mount -n --rbind --make-rprivate /sys root/sys",
        f"mount -n --bind {RUNTIME}/hosts root/etc/hosts",
    ]
    for mount in container["volumeMounts"]:
        target = f"root{mount['mountPath']}"
        lines.append(f"mkdir -p {target} && mount -n --rbind {volumes[mount['name']]} {target}")
        lines.append(f"mount -n --make-{PROPAGATION[mount.get('mountPropagation')]} {target}")
        if mount.get("readOnly"):
            lines.append(f"mount -n -o remount,bind,ro {target}")
    if container["securityContext"].get("readOnlyRootFilesystem"):
        lines.append("mount -n -o remount,bind,ro root")
    return "\n".join([*lines, 'touch started && exec chroot root "$@"'])


class Container:
    """`directory` is new, under RUNTIME. `volumes` has the node's path for each volume."""

    def __init__(
        self,
        node: Host,
        directory: str,
        pod: Json,
        container: Json,
        volumes: dict[str, str],
        variables: dict[str, str],
    ) -> None:
        self._become = [*_privileges(pod, container), "env", "-i", PATH]
        self._become += [f"{name}={value}" for name, value in variables.items()]
        command = [_expand(word, variables) for word in container["command"]]
        own_pids = [] if pod["spec"].get("hostPID") else ["--pid", "--fork"]
        unshare = ["unshare", "--mount", "--propagation=unchanged", *own_pids]
        script = ["sh", "-ec", _root_script(directory, container, volumes), "sh"]
        self._log = node.path(f"{directory}.log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*node.enter, *unshare, *script, *self._become, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        started = node.path(f"{directory}/started")
        self.pid = child_of(self._process.pid)
        if own_pids:
            self.pid = child_of(self.pid)
        wait_until("it starts", lambda: started.exists() or self.status() is not None)
        # While this is open, no other namespace can have its number.
        self._namespace = None
        with contextlib.suppress(FileNotFoundError):
            self._namespace = os.open(f"/proc/{self.pid}/ns/mnt", os.O_RDONLY)

    def status(self) -> int | None:
        return self._process.poll()

    def log(self) -> str:
        return self._log.read_text()

    def command(self, *words: str) -> list[str]:
        """Runs the words in the container, as kubectl exec would."""
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--pid", "--net", "--root", "--wd"]
        return [*enter, *self._become, *words]

    def attempt(self, script: str) -> Result:
        return run_here(self.command("sh", "-ec", script))

    def passes(self, probe: Json) -> bool:
        return self.attempt(shlex.join(probe["exec"]["command"])).returncode == 0

    def stop(self, grace_seconds: int) -> None:
        if self.status() is None:
            os.kill(self.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self.kill()

    def kill(self) -> None:
        """Ends every process in it, as the removal of its cgroup would."""
        namespace, self._namespace = self._namespace, None
        if namespace is None:
            return
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path / "ns/mnt"), os.fstat(namespace)):
                    os.kill(int(path.name), signal.SIGKILL)
        self._process.wait()
        os.close(namespace)
