"""The alerts, the dashboard and the manual's lists, against what servers have exported."""

import json
import re
import subprocess
from pathlib import Path

import yaml  # type: ignore[import-untyped]
from confine import DEPLOY

METRIC = r"zerofs_\w+"


def check(pages: list[str], scratch: Path) -> None:
    rules = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert queries and all('volume="$volume"' in query for query in queries)
    records = [{"record": f"query{n}", "expr": it.replace("$__rate_interval", "1m")} for n, it in enumerate(queries)]
    (scratch / "queries.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": records}]}))
    subprocess.run(["promtool", "check", "rules", scratch / "queries.json"], check=True)

    exported, asked = "".join(pages), " ".join([*queries, *(rule["expr"] for rule in rules)])
    unknown = set(re.findall(METRIC, asked)) - set(re.findall(f"^{METRIC}", exported, re.M))
    assert not unknown, f"no server exports {unknown}"
    unknown = {label for label in re.findall(r'(?:role|mode|kind)="\w*"', asked) if label not in exported}
    assert not unknown, f"no server exports {unknown}"

    tests = (DEPLOY / "monitoring/alerts-test.yaml").read_text()
    manual = (DEPLOY.parent / "docs/monitoring.md").read_text()
    alerts = {rule["alert"] for rule in rules}
    for name, text in ("the tests", tests), ("docs/monitoring.md", manual):
        differing = alerts ^ set(re.findall(r"Zerofs[A-Z]\w+", text))
        assert not differing, f"alerts.yaml and {name} differ in {differing}"
    differing = set(re.findall(f"^# TYPE ({METRIC})", exported, re.M)) ^ set(re.findall(f"`({METRIC})", manual))
    assert not differing, f"the servers and docs/monitoring.md differ in {differing}"
