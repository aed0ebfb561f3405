"""Runs a command under the container's seccomp profile and the units' filter at once.

A system call that either would refuse kills the process here, so that no fallback can hide it.
"""

import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyseccomp as seccomp  # type: ignore[import-not-found]

DEPLOY = Path(__file__).resolve().parent.parent


def container_filter() -> seccomp.SyscallFilter:
    rules = seccomp.SyscallFilter(seccomp.KILL_PROCESS)
    for rule in json.loads((DEPLOY / "container/seccomp.json").read_text())["syscalls"]:
        action = seccomp.ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else seccomp.ERRNO(rule["errnoRet"])
        conditions = []
        for arg in rule.get("args", []):
            comparison = getattr(seccomp, arg["op"].removeprefix("SCMP_CMP_"))
            conditions.append(seccomp.Arg(arg["index"], comparison, arg["value"], arg.get("valueTwo", 0)))
        for name in rule["names"]:
            rules.add_rule(action, name, *conditions)
    return rules


def unit_filter() -> seccomp.SyscallFilter:
    listing = subprocess.run(["systemd-analyze", "syscall-filter"], capture_output=True, text=True, check=True).stdout
    blocks = (re.sub("#.*", "", block).split() for block in listing.split("\n\n"))
    groups = {words[0]: words[1:] for words in blocks if words}

    def expand(names: list[str]) -> set[str]:
        return {call for name in names for call in (expand(groups[name]) if name in groups else [name])}

    allowed: set[str] = set()
    sandbox = (DEPLOY / "systemd/sandbox.conf").read_text()
    for negation, names in re.findall("^SystemCallFilter=(~?)(.*)", sandbox, re.M):
        allowed = allowed - expand(names.split()) if negation else allowed | expand(names.split())
    rules = seccomp.SyscallFilter(seccomp.KILL_PROCESS)
    for name in allowed:
        try:
            rules.add_rule(seccomp.ALLOW, name)
        except OSError as error:
            # systemd also names the calls of other architectures.
            if error.errno != errno.EINVAL:
                raise
    return rules


if __name__ == "__main__":
    # Neither filter allows loading another, so this one call is added to the first.
    first, second = unit_filter(), container_filter()
    first.add_rule(seccomp.ALLOW, "seccomp")
    first.load()
    second.load()
    os.execvp(sys.argv[1], sys.argv[1:])
