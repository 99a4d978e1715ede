"""usage: reader.py [--reopen] DIRECTORY NAME:SIZE:SEED...

Runs in a pod. It keeps the files open and mapped, and ends at the first error or wrong byte.

It reads the first file all the time, past the page cache. An HTTP request for /N is answered once
all of file N has been read, so a file that is saved for later is in no cache. With --reopen it also
opens the first file anew for each piece.
"""

import itertools
import mmap
import os
import select
import signal
import socket
import sys

from rig.remote.content import KIB, File

PORT = 8000
PIECE = 256 * KIB
PAUSE_SECONDS = 0.1


class OpenFile:
    def __init__(self, directory: str, file: File) -> None:
        self.file = file
        self.path = os.path.join(directory, file.name)
        self.offsets = range(0, file.size, PIECE)
        self._direct = os.open(self.path, os.O_RDONLY | os.O_DIRECT)
        self._buffered = os.open(self.path, os.O_RDONLY)
        self._mapping = mmap.mmap(self._buffered, 0, prot=mmap.PROT_READ)
        self._buffer = mmap.mmap(-1, PIECE)

    def check(self, offset: int) -> None:
        length = os.preadv(self._direct, [self._buffer], offset)
        self.file.check(offset, PIECE, self._buffer[:length])
        # The kernel drops only pages that are not mapped.
        self._mapping.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self._buffered, 0, 0, os.POSIX_FADV_DONTNEED)
        self.file.check(offset, PIECE, self._mapping[offset : offset + PIECE])


def answer(listener: socket.socket, files: list[OpenFile]) -> None:
    with listener.accept()[0] as client, client.makefile("rb") as lines:
        request, *_ = iter(lines.readline, b"\r\n")
        wanted = files[int(request.split()[1].lstrip(b"/"))]
        for offset in wanted.offsets:
            wanted.check(offset)
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % wanted.file.size)


def main(words: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    directory, *described = (word for word in words if word != "--reopen")
    parts = (word.split(":") for word in described)
    files = [OpenFile(directory, File(name, int(size), int(seed))) for name, size, seed in parts]
    listener = socket.create_server(("", PORT))
    print("reading", flush=True)
    for offset in itertools.cycle(files[0].offsets):
        files[0].check(offset)
        if "--reopen" in words:
            os.close(os.open(files[0].path, os.O_RDONLY))
        if select.select([listener], [], [], PAUSE_SECONDS)[0]:
            answer(listener, files)


if __name__ == "__main__":
    main(sys.argv[1:])
