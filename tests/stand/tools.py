"""Running programs, waiting and reporting."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
HERE = Path(__file__).resolve().parent


class Failure(Exception):
    """The site did not do what it should."""


def expect(is_so: object, claim: str) -> None:
    if not is_so:
        raise Failure(f"expected that {claim}")


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def run(*command: str | Path, stdin: str = "", limit: float = 120) -> str:
    words = [str(word) for word in command]
    name = f"{words[0]} … {words[-1]}" if words[0] == "ssh" else shlex.join(words)
    try:
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        raise Failure(f"`{name}` took more than {limit:.0f} s") from None
    if done.returncode != 0:
        raise Failure(f"`{name}` failed ({done.returncode}):\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_until(claim: str, holds: Callable[[], T | None], limit: float = 300, period: float = 1) -> T:
    """Returns the first true answer of `holds`. A node that is booting may make it fail, which counts as no."""
    deadline, cause = time.monotonic() + limit, None
    while time.monotonic() < deadline:
        try:
            if answer := holds():
                return answer
        except Failure as failure:
            cause = failure
        time.sleep(period)
    raise Failure(f"waited {limit:.0f} s in vain until {claim}") from cause


def for_all(items: Iterable[T], work: Callable[[T], object]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, items))
