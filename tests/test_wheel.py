import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_wheel_works_without_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    target = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "-t", target, *tmp_path.glob("*.whl")], check=True
    )
    # -S skips the .pth file that points at the checkout; the dependencies come from this environment.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])}
    command = [sys.executable, "-S", "-m", "augenc", "list-plugins", "--json"]
    rows = json.loads(subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout)
    assert {"crop", "time_shift", "rms"} <= {row["name"] for row in rows if not row["error"]}
    assert (target / "augenc" / "experiments" / "demo.toml").is_file()
