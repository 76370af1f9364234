"""The package as a user gets it: built, installed elsewhere, and run with no `git`."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import FIXTURES, PROJECT, git


def pip(*args):
    done = subprocess.run([sys.executable, "-m", "pip", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_the_readme_demo_runs_from_an_installed_package(source, tmp_path):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(PROJECT, checkout, ignore=shutil.ignore_patterns(".*", "demo", "chats"))
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        pip("wheel", *offline, "-w", tmp_path, checkout)
        [package] = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "commit -m Release"):
            git(checkout, *command.split())
        package = f"git+{checkout.as_uri()}"
    pip("install", *offline, "--target", site, package)
    shutil.rmtree(checkout)

    def installed(*command):
        environment = {**os.environ, "PATH": "", "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    origins = "import apeira, apeira_gitstore as g; print(apeira.__file__, g.__file__)"
    assert installed(sys.executable, "-c", origins).count(str(site)) == 2
    assert len(list(site.glob("*/py.typed"))) == 2
    installed(site / "bin/apeira", "-C", "demo", "import", FIXTURES / "weather.jsonl")
    promised = re.search(r"(?s)```text\n(.*?)```", (PROJECT / "README.md").read_text())[1]
    assert installed(site / "bin/apeira", "-C", "demo", "log") == promised
