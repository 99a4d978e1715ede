"""Images made in a second from this machine's own files, with no registry and no builder.

The image of rdmafs has what `make install` installs, and of Debian only the shell and its tools.
"""

import functools
import hashlib
import io
import json
import re
import subprocess
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from deployment.hosts import PATH, ROOT, Host

RDMAFS = "registry.example/rdmafs:0.1.0"
PAUSE = "registry.example/pause:1"
READER = "registry.example/reader:1"
PYTHON = "/usr/bin/python3"
# All of these are in the image that packaging/Containerfile builds, too.
PACKAGES = ["bash", "coreutils", "dash", "findutils", "fuse3", "grep", "mount", "sed", "util-linux"]
MERGED = ["bin", "lib", "lib64", "sbin"]
TOP = ["dev", "etc", "proc", "run", "sys", "tmp", "usr", *(f"usr/{name}" for name in MERGED)]

# By its path in the image, a file's source or its content.
Files = Mapping[str, Path | bytes]


@dataclass(frozen=True)
class Image:
    name: str
    layers: list[bytes]
    command: list[str]


def _entry(name: str, kind: bytes, mode: int = 0o755, target: str = "") -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.linkname = kind, mode, target
    return entry


def _tar(files: Files, first: Iterable[tarfile.TarInfo] = ()) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for entry in first:
            archive.addfile(entry)
        for name, source in files.items():
            content = source if isinstance(source, bytes) else source.read_bytes()
            entry = _entry(name.lstrip("/"), tarfile.REGTYPE)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return output.getvalue()


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def _merged(path: str) -> str:
    return re.sub(f"^/({'|'.join(MERGED)})/", r"/usr/\1/", path)


def own_files(paths: Iterable[str]) -> dict[str, Path]:
    return {_merged(path): Path(path) for path in paths}


def layer(files: Files) -> bytes:
    """The files, and the shared libraries that they need."""
    listing = _output("ldd", *(source for source in files.values() if isinstance(source, Path)))
    return _tar({**own_files(re.findall(r"(/\S+) \(0x", listing)), **files})


@functools.cache
def base_layers() -> list[bytes]:
    skeleton = [_entry(name, tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755) for name in TOP]
    skeleton += [_entry(name, tarfile.SYMTYPE, target=f"usr/{name}") for name in MERGED]
    listing = _output("dpkg", "--listfiles", *PACKAGES, "ibverbs-providers")
    wanted = r"^((?:/usr)?/bin/.+|/etc/libibverbs.d/.+|.*/libibverbs/.+)$"
    files = own_files(re.findall(wanted, listing, re.MULTILINE))
    return [_tar({"etc/passwd": b"root:x:0:0::/root:/bin/sh\n"}, skeleton), layer(files)]


def pause() -> Image:
    """It reaps orphans, for pods whose containers share their pids."""
    return Image(PAUSE, base_layers(), ["env", "--ignore-signal=CHLD", "sleep", "infinity"])


def reader() -> Image:
    """It has reader.py, and as much of Python as that imports."""
    tests = ROOT / "tests"
    script = f"import sys; sys.path[0] = {str(tests)!r}; import kubelab.reader\n"
    script += "for each in sys.modules.values(): print(getattr(each, '__file__', ''))"
    files = own_files([PYTHON, *_output(PYTHON, "-S", "-c", script).split("\n")])
    placed = {name.replace(str(tests), ""): path for name, path in files.items() if path.is_file()}
    command = ["env", "PYTHONPATH=/", PYTHON, "-S", "/kubelab/reader.py"]
    return Image(READER, [*base_layers(), layer(placed)], command)


def rdmafs(host: Host, name: str, source: str, build: str) -> Image:
    """`source` is a checkout on `host`, and `build` is its finished build."""
    root = host.sh("mktemp --directory")
    host.sh(f"make -s -C {source} -o all install BUILD={build} PREFIX=/usr DESTDIR={root}")
    installed = host.path(root)
    files = {
        f"/{path.relative_to(installed)}": path
        for folder in ("usr/bin", "usr/lib", "usr/libexec", "etc")
        for path in (installed / folder).rglob("*")
        if path.is_file()
    }
    return Image(name, [*base_layers(), layer(files)], [])


def archive(*images: Image) -> bytes:
    """As `docker save` writes it."""
    files: dict[str, bytes] = {}

    def add(content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        files[digest] = content
        return digest

    manifest = []
    for image in images:
        layers = [add(content) for content in image.layers]
        configuration = {
            "architecture": _output("dpkg", "--print-architecture").strip(),
            "os": "linux",
            "config": {"Env": [PATH], "Entrypoint": image.command},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in layers]},
        }
        name = add(json.dumps(configuration).encode())
        manifest.append({"Config": name, "RepoTags": [image.name], "Layers": layers})
    return _tar({**files, "manifest.json": json.dumps(manifest).encode()})
