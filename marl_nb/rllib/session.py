"""Start a small, quiet Ray that keeps to this machine, or join a cluster."""

import atexit
import logging
import os
import secrets
import site
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import ray
import torch
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined, unused-ignore]
from ray.tune.trainable import trainable

from marl_nb.core import resources
from marl_nb.rllib.quiet import quieten

MEGABYTE = 2**20

# Parts of Ray remember the first token that they see, so a process keeps to one.
_TOKEN = secrets.token_hex(32)

_current: "Session | None" = None
_request: dict[str, Any] = {}
"""The arguments with which the running Ray was asked for."""


class Session:
    """A running Ray, as `session()` returns it. Close it, or use it in a `with` statement."""

    def __init__(self, address: str | None, cleanup: ExitStack) -> None:
        self.address = address
        """The cluster that was joined, or None for a Ray of our own."""
        self._cleanup = cleanup
        self._depth = 0

    def close(self) -> None:
        """End the processes that this session started. A cluster that it joined stays up."""
        global _current
        if _current is self:
            _current = None
        self._cleanup.close()

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.close()

    def __repr__(self) -> str:
        if _current is not self or not ray.is_initialized():
            return "<Ray session: closed>"
        where = f"joined {self.address}" if self.address else "local"
        return f"<Ray session: {where}, {ray.cluster_resources().get('CPU', 0):g} CPU>"


def session(address: str | None = None, **options: Any) -> Session:
    """Start Ray on this machine alone, or join the cluster at `address` or `RAY_ADDRESS`.

    `options`, such as `num_cpus`, go to `ray.init`. If Ray is running already it is used as it
    is, and one that was started by other means is never shut down.
    """
    global _current
    if _current and not ray.is_initialized():  # ray.shutdown() was called behind our back
        _current.close()
    request = {"address": address, **options} if address or options else None
    if ray.is_initialized() and request and request != _request:
        raise RuntimeError(
            "Ray is already running, with other settings. Stop it first: rllib.session().close(), "
            "or ray.shutdown() if you started it with ray.init()."
        )
    if _current is None:
        address = address or os.environ.get("RAY_ADDRESS") or None
        if address == "local":  # Ray's word for "start your own"
            address = None
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(_private_folder()))
            # Every algorithm makes a log folder, in ~/ray_results if nothing is done.
            results = str(folder / "results")
            cleanup.enter_context(patch.object(trainable, "DEFAULT_STORAGE_PATH", results))
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(min(torch.get_num_threads(), resources.cpus()))
            quieten()
            if not ray.is_initialized():
                _start(address, folder, options, cleanup)
                _request.update(request or {})
                cleanup.callback(_request.clear)
            _current = Session(address, cleanup.pop_all())
    return _current


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="marl_nb-ray-", ignore_cleanup_errors=True)


def _start(address: str | None, folder: Path, options: dict[str, Any], cleanup: ExitStack) -> None:
    options = {"logging_level": logging.WARNING, **options}
    # Ray's children read the private home late, so they must be gone before it is deleted.
    cleanup.callback(AuthenticationTokenLoader.instance().reset_cache)
    cleanup.callback(ray.shutdown, wait_for_processes=True)
    with patch.dict(os.environ):  # ray.init sets variables of its own
        if address:
            ray.init(address, **options)
            return
        options = _local_options(options)
        # Unless its home folder has this file, Ray asks three cloud metadata services where it is.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=str(folder),
            USERPROFILE=str(folder),
            RAY_AUTH_TOKEN=os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on every system: listen on 127.0.0.1 only
        )
        # This process read that last variable when it imported Ray.
        cleanup.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        AuthenticationTokenLoader.instance().reset_cache()
        ray.init("local", **options)


def _local_options(options: dict[str, Any]) -> dict[str, Any]:
    """`ray.init`'s arguments for a small Ray whose workers see what this process sees."""
    runtime_env = dict(options.get("runtime_env") or {})
    runtime_env["env_vars"] = {
        "USERPROFILE" if sys.platform == "win32" else "HOME": str(Path.home()),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        **runtime_env.get("env_vars", {}),
    }
    return {
        "num_cpus": resources.cpus(),
        "object_store_memory": min(max(resources.memory() // 25, 80 * MEGABYTE), 2000 * MEGABYTE),
        "include_dashboard": False,
        # No idle workers: each costs memory, and a lesson mostly needs none.
        "_system_config": {"enable_worker_prestart": False, "prestart_worker_first_driver": False},
        **options,
        "runtime_env": runtime_env,
    }


@atexit.register
def _close_at_exit() -> None:
    if _current:
        _current.close()
