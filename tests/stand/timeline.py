"""Where the time of a failover goes, from the journal of the node that took over."""

import re

from cluster import RESOURCE
from guest import Guest
from tools import say

# Each stage ends with a line of the journal.
STAGES = {
    "detect": r"corosync.*A new membership",
    "fence": r"was terminated \(reboot\).*OK",
    "promote": rf"Result of promote operation for {RESOURCE}-drbd.*ok",
    "mount": rf"Result of start operation for {RESOURCE}-volume.*ok",
    "units": rf"Result of start operation for {RESOURCE}-units.*ok",
    "server": rf"Result of start operation for {RESOURCE}-server.*ok",
    "address": rf"Result of start operation for {RESOURCE}-ip.*ok",
}


def report_failover(node: Guest, since: float) -> None:
    last = since + node.clock_ahead()
    journal = node.sh(f"journalctl --quiet --output short-unix --since @{last:.3f}")
    (node.dir / f"failover-{since:.0f}.log").write_text(f"{last:.6f} the failure\n{journal}")
    stages = []
    for stage, pattern in STAGES.items():
        if found := re.search(rf"^([\d.]+) .*{pattern}", journal, re.MULTILINE):
            stages.append(f"{stage} {float(found[1]) - last:.1f}")
            last = float(found[1])
    say(f"  seconds on {node.name}: {', '.join(stages)}")
