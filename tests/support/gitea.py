"""A real Gitea on loopback, offline."""

import getpass
import os
import socket
import subprocess
import time
from itertools import count

import httpx

USER, PASSWORD = "tester", "made-up-pass1"

_SETTINGS = """
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1000$50
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
"""


class Gitea:
    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = unused.getsockname()[1]
        self._folder, self._numbers = folder, count()
        (folder / "app.ini").write_text(_SETTINGS.format(user=getpass.getuser(), port=self._port))
        command = [program, "--config", folder / "app.ini"]
        environment = {**os.environ, "HOME": str(folder), "GITEA_WORK_DIR": str(folder)}
        quietly = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        account = ["--username", USER, "--password", PASSWORD, "--email", "t@example.invalid"]
        subprocess.run([*command, "migrate"], check=True, **quietly)
        create = ["admin", "user", "create", *account, "--must-change-password=false"]
        subprocess.run([*command, *create], check=True, **quietly)
        self._process = subprocess.Popen([*command, "web"], **quietly)
        address = f"http://127.0.0.1:{self._port}/api/v1"
        self.api = httpx.Client(
            base_url=address, auth=(USER, PASSWORD), trust_env=False, timeout=60
        )
        self._wait_until_ready()

    def new_repository(self):
        name = f"chats-{next(self._numbers)}"
        self.api.post("/user/repos", json={"name": name, "private": True}).raise_for_status()
        return f"http://{USER}:{PASSWORD}@127.0.0.1:{self._port}/{USER}/{name}.git"

    def close(self):
        self.api.close()
        self._process.terminate()
        self._process.wait()

    def _wait_until_ready(self):
        while self._process.poll() is None:
            try:
                self.api.get("/version").raise_for_status()
                return
            except httpx.TransportError:
                time.sleep(0.1)
        raise RuntimeError("Gitea did not start.")
