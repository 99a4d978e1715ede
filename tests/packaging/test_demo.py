"""`make demo` is the first thing that a new user runs."""

import os
import re
import subprocess
from pathlib import Path

from rig import sites
from rig.prerequisites import require

DEMO = Path(__file__).resolve().parents[2] / "tools/demo/run"


def test_the_demo_fits_one_screen_and_uses_resident_files():
    require(sites.missing_for_namespaces() or ("it needs root" if os.geteuid() else None))
    private = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    script = 'ip link set lo up && mount -t tmpfs none /run && exec "$0"'
    environment = os.environ | {"SAMPLE_MIB": "32", "ROUNDS": "1"}
    output = subprocess.check_output(
        [*private, "sh", "-c", script, DEMO], env=environment, text=True
    )
    assert len(output.splitlines()) <= 22, output
    assert re.search(r"as usual +\d+ MiB/s\nwith resident +\d+ MiB/s", output), output
    assert "every byte matches" in output
    assert re.search(r"Resident .* 1 file", output), output
    assert "1 of 2 servers down" in output
