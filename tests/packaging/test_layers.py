"""The check of the folders' includes, .ci/layers, on made-up trees."""

import subprocess
from pathlib import Path

LAYERS = Path(__file__).resolve().parents[2] / ".ci/layers"


def check(root, tree):
    for name, headers in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    result = subprocess.run([LAYERS, root], capture_output=True, text=True)
    assert result.stderr == ""
    return result.returncode, result.stdout.splitlines()


def test_includes_that_run_one_way_pass(tmp_path):
    tree = {
        "common/list.c": ["common/list.h"],
        "fs/client/client.c": ["fs/client/core/context.h", "common/list.h"],
        "fs/client/io/read.c": ["fs/client/core/context.h"],
        "tests/unit/client_test.c": ["fs/client/core/context.h"],
    }
    assert check(tmp_path, tree) == (0, [])


def test_a_cycle_is_named_with_one_include_for_each_edge(tmp_path):
    tree = {
        "fs/a.c": ["common/list.h", "fs/cache/b.h"],
        "fs/cache/b.h": ["lib/c.h"],
        "lib/c.h": ["fs/a.h"],
        "lib/d.c": ["fs/a.h"],
    }
    assert check(tmp_path, tree) == (
        1,
        [
            "cycle: fs -> fs/cache -> lib -> fs",
            '  fs/a.c:2: #include "fs/cache/b.h"',
            '  fs/cache/b.h:1: #include "lib/c.h"',
            '  lib/c.h:1: #include "fs/a.h"',
        ],
    )


def test_every_cycle_is_reported_even_through_a_relative_include(tmp_path):
    tree = {
        "common/a.h": ["common/event/b.h"],
        "common/event/b.h": ["../a.h"],
        "server/a.h": ["tools/b.h"],
        "tools/b.h": ["server/a.h"],
    }
    status, lines = check(tmp_path, tree)
    assert status == 1
    assert sorted(line for line in lines if line.startswith("cycle")) == [
        "cycle: common -> common/event -> common",
        "cycle: server -> tools -> server",
    ]


def test_the_clients_context_is_private(tmp_path):
    assert check(tmp_path, {"fs/mount/main.c": ["fs/client/core/context.h"]}) == (
        1,
        ['private to fs/client: fs/mount/main.c:1: #include "fs/client/core/context.h"'],
    )


def test_a_tree_without_sources_fails(tmp_path):
    assert check(tmp_path, {}) == (1, [f"no C sources under {tmp_path}"])
