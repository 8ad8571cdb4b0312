"""Submits and follows jobs through the Ray Jobs API. It needs neither torch, nor the cluster's version of Python."""

import asyncio
import json
import logging
import os
import re
import secrets
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from ray.job_submission import JobDetails, JobSubmissionClient

from rollcast.cluster.authentication import AuthenticationError, token_headers
from rollcast.cluster.queries import ANSWER_PREFIX
from rollcast.cluster.shipping import add_files, code_root, copy_code, relocate
from rollcast.config.yaml_files import format_assignments
from rollcast.errors import RunFailed, UsageError, unknown_name
from rollcast.system.files import check_unused

QUERY_COMMAND = "python -m rollcast.cluster.queries"
DEFAULT_ADDRESS = "http://127.0.0.1:8265"
POLL_SECONDS = 0.2
QUERY_SECONDS = 120.0
STOP_SECONDS = 300  # for the final checkpoint; Ray would allow 3


class ClusterClient:
    def __init__(self, address: str | None = None) -> None:
        self.address = (address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS).rstrip("/")
        if "://" not in self.address:
            self.address = f"http://{self.address}"
        for handler in logging.getLogger("ray").handlers:  # some of Ray's loggers set a level of their own
            handler.setLevel(logging.ERROR)
        os.environ["RAY_API_SERVER_ADDRESS"] = self.address  # Ray's client prefers its variables to its argument
        if (host := urlsplit(self.address).hostname) in ("127.0.0.1", "localhost", "::1"):
            # Or `http_proxy` would be sent the token.
            os.environ["no_proxy"] = f"{host},{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
        self._headers = token_headers()
        with self._with_clear_errors():
            self.jobs = JobSubmissionClient(self.address, headers=dict(self._headers))

    def submit(
        self, values: Mapping[str, Any], out: str | None, requirements: Path | None, files: Sequence[Path] = ()
    ) -> str:
        """Ships the code that the settings name, and beside it those `files`. Returns the job's id."""
        root = code_root(values)
        arguments = ["train", *format_assignments(relocate(values, root)), *([f"--out={out}"] if out else [])]
        return self._start(str(values["env"]).rpartition(":")[2], arguments, root, requirements, files)

    def resume(self, job: str, values: Mapping[str, Any], requirements: Path | None, same_task: bool = False) -> str:
        name = re.sub(r"-\d{8}-\d{6}-\w{4}$", "", job)
        arguments = ["resume", *format_assignments(values), *(["--same-task"] if same_task else []), "--", job]
        return self._start(name, arguments, None, requirements)

    def follow(self, job: str, write: Callable[[str], object]) -> JobDetails:
        """Passes on the job's log until it ends."""

        async def tail() -> None:
            async for text in self.jobs.tail_job_logs(job):
                write(text)

        with self._with_clear_errors():
            asyncio.run(tail())
            return self._wait(job, float("inf"))

    def list_jobs(self) -> list[JobDetails]:
        with self._with_clear_errors():
            jobs = [
                job
                for job in self.jobs.list_jobs()
                if job.submission_id and not job.entrypoint.startswith(QUERY_COMMAND)
            ]
        return sorted(jobs, key=lambda job: job.start_time or 0)

    def status(self, job: str) -> dict[str, Any]:
        """A run outlives Ray's record of its job, which a restart of the head forgets."""
        known = {each.submission_id: each for each in self.list_jobs()}
        answer = self._query("status", job)
        if job not in known and not answer:
            raise unknown_name("job", job, map(str, known))
        details = known.get(job)
        state = {"state": details.status.value, "message": details.message} if details else {"state": "GONE"}
        return {"job": job, **state, **answer}

    def scale(self, job: str, workers: int | None) -> None:
        if self._details(job).status.is_terminal():
            raise UsageError(f"{job} has ended.")
        if not self._query("scale", job, json.dumps(workers)):
            raise UsageError(f"{job} has not started training yet. Try again in a moment.")

    def stop(self, job: str) -> JobDetails:
        """Returns once the job has saved and ended."""
        self._details(job)
        with self._with_clear_errors():
            self.jobs.stop_job(job)
            return self._wait(job, STOP_SECONDS + 30)

    def fetch(self, job: str, out: Path, checkpoints: bool) -> None:
        """`out` appears only when it is whole."""
        check_unused(out)
        listed = self._query("list_files", job, json.dumps(checkpoints))
        if not listed:
            raise unknown_name("run or job", job, [str(each.submission_id) for each in self.list_jobs()])
        out.parent.mkdir(parents=True, exist_ok=True)
        staged = Path(tempfile.mkdtemp(prefix=".fetching-", dir=out.parent))
        try:
            for name in listed["files"]:
                file = staged / "run" / name
                if not file.resolve().is_relative_to(staged.resolve()):
                    raise RunFailed(f"The cluster listed a file outside the run: {name}")
                self._download(listed["node"], f"{listed['link']}/{name}", file)
            (staged / "run").replace(out)
        finally:
            shutil.rmtree(staged)

    def _start(
        self, name: str, arguments: list[str], root: Path | None, requirements: Path | None, files: Sequence[Path] = ()
    ) -> str:
        job = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        runtime_env: dict[str, Any] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
        if requirements:
            runtime_env["pip"] = {"packages": _read_requirements(requirements), "pip_check": False}
        with tempfile.TemporaryDirectory() as staged, self._with_clear_errors():
            if root:
                copy_code(root, Path(staged))
            add_files(files, Path(staged))
            if root or files:
                runtime_env["working_dir"] = staged
            # Through `python -m`, so that the requirements' environment is the one that runs.
            command = shlex.join(["exec", "python", "-m", "rollcast", *arguments])
            return self.jobs.submit_job(entrypoint=command, submission_id=job, runtime_env=runtime_env)

    def _query(self, *arguments: str) -> dict[str, Any]:
        """Runs a short job on the head, and reads its answer from its log."""
        with self._with_clear_errors():
            query_job = self.jobs.submit_job(entrypoint=f"{QUERY_COMMAND} {shlex.join(arguments)}")
            self._wait(query_job, QUERY_SECONDS)
            log = self.jobs.get_job_logs(query_job)
            self.jobs.delete_job(query_job)
        for line in log.splitlines():
            if line.startswith(ANSWER_PREFIX):
                return json.loads(line.removeprefix(ANSWER_PREFIX))
        raise RunFailed(f"The cluster's head could not answer. Is rollcast installed there?\n{log}")

    def _details(self, job: str) -> JobDetails:
        known = {str(each.submission_id): each for each in self.list_jobs()}
        if job not in known:
            raise unknown_name("job", job, known)
        return known[job]

    def _wait(self, job: str, seconds: float) -> JobDetails:
        deadline = time.monotonic() + seconds
        while not (details := self.jobs.get_job_info(job)).status.is_terminal():
            if time.monotonic() > deadline:
                raise RunFailed(f"The cluster has not finished with {job} after {seconds:g} s: {details.message}")
            time.sleep(POLL_SECONDS)
        return details

    def _download(self, node: str, name: str, to: Path) -> None:
        to.parent.mkdir(parents=True, exist_ok=True)
        params = {"node_id": node, "filename": name, "lines": "-1"}
        with self._with_clear_errors(), to.open("wb") as file:
            url = f"{self.address}/api/v0/logs/file"
            reply = requests.get(url, params, headers=self._headers, stream=True, timeout=QUERY_SECONDS)
            if not reply.ok:
                raise RunFailed(f"Could not fetch {to.name}; if the job is running, try again. {reply.text}")
            file.writelines(reply.iter_content(2**20))

    @contextmanager
    def _with_clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (AuthenticationError, ConnectionError, requests.RequestException) as error:
            reply = getattr(error, "response", None)
            if isinstance(error, AuthenticationError) or (reply is not None and reply.status_code in (401, 403)):
                raise UsageError(
                    f"The cluster at {self.address} needs its token, in ~/.ray/auth_token or RAY_AUTH_TOKEN. "
                    "On the cluster's own machine, deploy/setup.sh puts it there."
                ) from error
            raise UsageError(
                f"No Ray cluster answers at {self.address}. Start one with `docker compose up -d`, or give --address."
            ) from error
        except RuntimeError as error:  # Ray's, for any other reply than a good one
            raise UsageError(f"The request to {self.address} failed. Is that a Ray dashboard? {error}") from error


def _read_requirements(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Could not read {path} as UTF-8 text: {error}") from error
    return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
