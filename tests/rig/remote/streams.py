"""Directory streams that stay open between calls, and a thread that lists a directory on and on."""

import itertools
import os
import threading
from collections.abc import Iterator

_streams: dict[str, Iterator[os.DirEntry[str]]] = {}


def read_names(path: str, count: int | None = None) -> list[str]:
    """The next names of the path's stream. Without a count it reads to the end, and closes it."""
    if path not in _streams:
        _streams[path] = os.scandir(path)
    stream = _streams[path] if count else _streams.pop(path)
    return [entry.name for entry in itertools.islice(stream, count)]


class _Lister(threading.Thread):
    def __init__(self, path: str, names: list[str]) -> None:
        super().__init__()
        self.stopping = False
        self.passes = 0
        self.problems: list[str] = []
        self._path = path
        self._names = sorted(names)

    def run(self) -> None:
        while not self.stopping:
            try:
                self._list_once()
            except (OSError, AssertionError) as error:
                self.problems.append(f"listing: {error}")
            self.passes += 1

    def _list_once(self) -> None:
        names = sorted(os.listdir(self._path))
        assert names == self._names, f"{len(names)} names, of which {len(set(names))} differ"
        os.close(os.open(os.path.join(self._path, names[self.passes % len(names)]), os.O_RDONLY))


_listers: list[_Lister] = []


def start_listing(path: str, names: list[str]) -> None:
    _listers[:] = [_Lister(path, names)]
    _listers[0].start()


def passes() -> int:
    return _listers[0].passes


def stop_listing() -> list[str]:
    """What went wrong."""
    _listers[0].stopping = True
    _listers[0].join()
    return _listers[0].problems
