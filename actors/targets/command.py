"""Targets that run a program."""

import asyncio
import os
import re
import shutil
from contextlib import ExitStack

import msgspec

from tidewheel.actors.calls import Call, Outcome, Verdict
from tidewheel.actors.targets.runner import OUTPUT_TAIL, TaskRunner, as_result, tail
from tidewheel.actors.targets.settings import CommandTarget
from tidewheel.errors import Invalid
from tidewheel.times import format_instant
from tidewheel.wire import MAX_PAYLOAD

_CHUNK = 1 << 16
_LEADING_PATH = re.compile(r"\s*([\w.-]*/[\w./-]+)(\s|$)")


class CommandRunner(TaskRunner[CommandTarget]):
    async def prove(self) -> None:
        folder, program = self.target.cwd or self.site.folder, self.target.argv[0]
        if isinstance(line := self.target.command, str) and (script := _LEADING_PATH.match(line)):
            program = script[1]
        if not folder.is_dir():
            raise Invalid(f'cwd = "{folder}": there is no such folder')
        path = self.site.environment_of(self.target).get("PATH")
        if not shutil.which(folder / program if "/" in program else program, path=path):
            advice = "; a list holds one argument an item" if " " in program else ""
            raise Invalid(f"command: {program!r} is not found, or is not executable{advice}")

    async def _perform(self, call: Call) -> Outcome:
        printed, output = bytearray(), bytearray()
        with ExitStack() as stack:
            child = self.site.guardian.spawn(
                self.target.argv,
                self.target.cwd or self.site.folder,
                self._environment(call, stack),
                stdin=_in_memory(call.payload and call.payload + b"\n", stack),
                stdout=self._collect(stack, (printed, MAX_PAYLOAD + 2), (output, OUTPUT_TAIL)),
                stderr=self._collect(stack, (output, OUTPUT_TAIL)),
            )
            try:
                exit = await child.wait()
            except asyncio.CancelledError:
                child.stop()
                exit = await child.wait()
        verdict: Verdict = "lost" if exit.lost else "crashed" if (exit.status or 0) < 0 else "retry"
        # Many programs exit 0 when told to stop, which does not mean that they finished.
        if exit.status == 0 and self._aborted.get(call.id, "interrupt") == "interrupt":
            # The end of what was cut short is text, even if it happens to read as JSON.
            whole = len(printed) <= MAX_PAYLOAD + len(b"\n")
            result = as_result(bytes(printed)) if whole else msgspec.json.encode(tail(printed))
            return Outcome([call], "done", result, output=tail(output))
        last = (tail(output) or "").strip().rpartition("\n")[2][-200:]
        error = f"{exit}: {last}" if last else str(exit)
        return Outcome([call], verdict, error=error, output=tail(output))

    def _environment(self, call: Call, stack: ExitStack) -> dict[str, str]:
        about = {
            "MESSAGE_ID": str(call.id),
            "ATTEMPT": str(call.attempt),
            "DUE": format_instant(call.due),
            "KEY": call.key,
            "HEADERS": call.headers,
            "JOB": call.job,
            "PREVIOUS_FILE": None,
        }
        if call.previous is not None:
            about["PREVIOUS_FILE"] = f"/proc/{os.getpid()}/fd/{_in_memory(call.previous, stack)}"
        environment = self.site.environment_of(self.target)
        for name, value in about.items():
            if value is None:
                environment.pop(f"TIDEWHEEL_{name}", None)
            else:
                environment[f"TIDEWHEEL_{name}"] = value
        return environment

    def _collect(self, stack: ExitStack, *tails: tuple[bytearray, int]) -> int:
        """A pipe's writing end. The last of what comes through it is kept in each buffer."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)

        def read() -> bool:
            try:
                data = os.read(ours, _CHUNK)
            except BlockingIOError:
                return False
            for buffer, limit in tails:
                buffer.extend(data)
                del buffer[:-limit]
            return True

        def close() -> None:
            # Never until end-of-file: a grandchild that left the group may hold the pipe for ever.
            self._loop.remove_reader(ours)
            for _ in range(MAX_PAYLOAD // _CHUNK):
                if not read():
                    break
            os.close(ours)
            os.close(theirs)

        stack.callback(close)
        self._loop.add_reader(ours, read)
        return theirs


def _in_memory(content: bytes | None, stack: ExitStack) -> int:
    """A file, not a pipe, so that it does not matter whether the program reads it."""
    fd = os.memfd_create("tidewheel")
    stack.callback(os.close, fd)
    if content:
        os.pwrite(fd, content, 0)
    return fd
