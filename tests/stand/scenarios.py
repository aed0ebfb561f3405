"""The list of scenarios, and what is demanded after each: a whole site, and every acknowledged write."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack

import failures
import operations
from client import Client
from cluster import Cluster
from tools import Failure, expect, say

Scenario = Callable[[Cluster, Client], None]
SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in [
        failures.verifier,
        failures.power_off,
        failures.lose_standby,
        failures.partition,
        failures.split_with_witness,
        failures.fencing_fails,
        failures.lose_peer_in_write,
        operations.switchover,
        operations.upgrade,
        operations.single_copy,
        failures.resync,
        operations.replica,
        operations.backup,
        operations.replace_node,
        operations.force_promote,
    ]
}
ONLY_HA_2 = ["split-with-witness", "single-copy", "force-promote"]


def run_scenarios(cluster: Cluster, names: list[str]) -> bool:
    names = names or [name for name in SCENARIOS if cluster.profile == "ha-2" or name not in ONLY_HA_2]
    for node in cluster.nodes:
        node.stop_controller()
        node.start_controller()
    failed = [name for name in names if not _passes(cluster, name)]
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed")
    return not failed


def _passes(cluster: Cluster, name: str) -> bool:
    say(f"{name}, on {cluster.profile} with DRBD {cluster.drbd}")
    try:
        cluster.heal(after_failed_actions=True)
        with ExitStack() as running:
            client = Client(cluster, name, running)
            SCENARIOS[name](cluster, client)
            client.stop()
            # Before any lost node is back to help.
            lost, count = client.lost(), len(client.acknowledged())
            expect(count > 0 and not lost, f"all of {count} acknowledged writes are there, but these are not: {lost}")
            say(f"  all {count} acknowledged writes are there")
            cluster.heal()
            client.make_room()
    except (Failure, OSError):
        traceback.print_exc()
        say(f"FAILED {name}")
        return False
    return True
