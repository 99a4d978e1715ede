"""The guests' kernel and initramfs, made from Debian's packages and kept under build/lab."""

import fcntl
import hashlib
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build/lab"
SYSTEM_PATH = os.environ.get("PATH", "/usr/bin") + ":/usr/sbin:/sbin"
# Debian 12's own kernel has no FUSE passthrough, and its newer one has.
KERNELS = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
USUAL_KERNEL, PASSTHROUGH_KERNEL = KERNELS
PROGRAMS = ["qemu-system-x86_64", "apt-get", "cpio", "depmod", "ip", "rdma"]
MODULES = [
    *["virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay"],
    *["crc32_generic", "rdma_rxe", "rdma_ucm", "ib_uverbs", "fuse", "dummy"],
]


class LabError(Exception):
    """A guest cannot be built or booted; the message says why."""


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path
    modules: Path


def missing_prerequisite() -> str | None:
    """Why this machine cannot run guests, or None if it can."""
    if platform.machine() != "x86_64":
        return "the guests run this machine's programs, which must be x86-64"
    absent = [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]
    if absent:
        return f"{', '.join(absent)} not found: run packaging/install-packages guest"
    return None


def prepare(version: str) -> Image:
    """Returns the image, building it first if needed. Safe to call from many processes."""
    if reason := missing_prerequisite():
        raise LabError(reason)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tree = CACHE / f"linux-{version}"
        if not tree.exists():
            _unpack_packages(KERNELS[version], tree)
        modules = next((tree / "lib/modules").iterdir())
        kernel = tree / "vmlinux"
        if not kernel.exists():
            _decompress_kernel(tree / f"boot/vmlinuz-{modules.name}", kernel)
        recipe = (HERE / "init").read_bytes() + " ".join([modules.name, *MODULES]).encode()
        initramfs = CACHE / f"initramfs-{hashlib.sha256(recipe).hexdigest()[:12]}"
        if not initramfs.exists():
            _build_initramfs(tree, modules.name, initramfs)
    return Image(kernel, initramfs, modules)


def _output(*command: str | Path, directory: Path = CACHE, text: str = "") -> str:
    environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    result = subprocess.run(
        command, cwd=directory, env=environment, input=text, capture_output=True, text=True
    )
    if result.returncode:
        raise LabError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def _download_packages(package: str, directory: Path) -> None:
    advice = "run apt-get update and try again"
    try:
        depends = _output("apt-cache", "depends", package)
        kernel = re.findall(r"Depends: (linux-image-\S+)", depends)[0]
        print(f"Downloading {kernel} for the guests into {CACHE}", file=sys.stderr)
        _output("apt-get", "download", kernel, "busybox-static", directory=directory)
    except (LabError, IndexError) as error:
        raise LabError(f"cannot download Debian's kernel ({error}): {advice}") from error


def _unpack_packages(kernel_package: str, tree: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        downloads, unpacked = Path(name), Path(name, "tree")
        _download_packages(kernel_package, downloads)
        for package in downloads.glob("*.deb"):
            _output("dpkg", "--extract", package, unpacked)
        if not (unpacked / "lib").exists():
            (unpacked / "lib").symlink_to("usr/lib")
        _output("depmod", "--basedir", unpacked, next((unpacked / "lib/modules").iterdir()).name)
        unpacked.rename(tree)


def _decompress_kernel(compressed: Path, kernel: Path) -> None:
    """Under emulation a kernel takes seconds to undo xz. The newer one has zstd, and is quick."""
    data = compressed.read_bytes()
    partial = kernel.with_suffix(".partial")
    start = data.find(b"\xfd7zXZ\0")
    partial.write_bytes(lzma.LZMADecompressor().decompress(data[start:]) if start >= 0 else data)
    partial.rename(kernel)


def _modules_in_load_order(tree: Path, version: str) -> list[Path]:
    options = ["--all", "--show-depends", "--config", "/dev/null", "--set-version", version]
    listing = _output("modprobe", *options, "--dirname", tree, *MODULES)
    paths = re.findall(r"^insmod (\S+)", listing, re.MULTILINE)
    return [Path(path) for path in dict.fromkeys(paths)]


def _build_initramfs(tree: Path, version: str, initramfs: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        root, archive = Path(name, "root"), Path(name, "archive")
        (root / "modules").mkdir(parents=True)
        shutil.copy(tree / "bin/busybox", root)
        shutil.copy(HERE / "init", root)
        for index, module in enumerate(_modules_in_load_order(tree, version)):
            data = module.read_bytes()
            plain = root / f"modules/{index:02}-{module.name.removesuffix('.xz')}"
            plain.write_bytes(lzma.decompress(data) if module.suffix == ".xz" else data)
        members = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        _output(
            "cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, directory=root, text=members
        )
        archive.rename(initramfs)
