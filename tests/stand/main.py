"""Runs a DRBD site in qemu guests, and makes it fail. Needs root. See docs/stand.md."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import assembly
import network
from cluster import Cluster
from guest import CPUS
from image import Image
from scenarios import SCENARIOS, run_scenarios
from tools import expect


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/stand/run", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("/var/tmp/zerofs-stand"), help="for the image and sites")
    parser.add_argument("--site", default="site", metavar="NAME", help="to keep several sites")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, what in [("all", "up, test and down"), ("up", "assemble a site, and leave it running")]:
        command = commands.add_parser(name, help=what)
        command.add_argument("profile", choices=["ha-2", "ha-3"])
        command.add_argument("binary", type=Path, help="a zerofs-fast that runs here and on Debian 12")
        command.add_argument("--drbd9", type=Path, metavar="DIR", help="DRBD 9's modules, for the guests' kernel")
        command.add_argument("--accel", choices=list(CPUS), default="tcg")
    test = commands.add_parser("test", help="run scenarios on the site, booting it if need be")
    test.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"[default: all of {', '.join(SCENARIOS)}]")
    shell = commands.add_parser("ssh", help="run a command or a shell in a guest")
    shell.add_argument("host", choices=list(network.HOST_NUMBERS))
    shell.add_argument("words", nargs=argparse.REMAINDER)
    commands.add_parser("down", help="switch the site off; its disks and logs stay until the next `up`")
    args = parser.parse_args()
    if getattr(args, "profile", None) == "ha-3" and not args.drbd9:
        parser.error("ha-3 needs --drbd9")
    if unknown := set(getattr(args, "scenarios", [])) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    return args


def namespace(dir: Path) -> str:
    return f"zerofs-{dir.name}"


def up(args: argparse.Namespace, dir: Path, image: Image) -> Cluster:
    if (dir / "kind").exists():
        Cluster.load(dir, image).stop()
        shutil.rmtree(dir)
    cluster = Cluster(dir, image, args.profile, "9" if args.drbd9 else "8.4")
    assembly.create(cluster, args.binary, args.drbd9, args.accel)
    assembly.assemble(cluster)
    return cluster


def down(dir: Path, image: Image) -> None:
    if (dir / "kind").exists():
        Cluster.load(dir, image).stop()
    network.remove(namespace(dir))


def main() -> bool:
    args = parse()
    expect(os.geteuid() == 0, "the stand runs as root")
    dir, image = args.cache.resolve() / args.site, Image(args.cache.resolve())
    if args.command in ["all", "up"]:
        # The only step that needs the outside.
        image.build()
    network.enter(namespace(dir))
    match args.command:
        case "all":
            try:
                return run_scenarios(up(args, dir, image), [])
            finally:
                down(dir, image)
        case "up":
            up(args, dir, image)
        case "test":
            return run_scenarios(Cluster.load(dir, image), args.scenarios)
        case "ssh":
            os.execvp("ssh", [*Cluster.load(dir, image).guest(args.host).ssh(), *args.words])
        case "down":
            down(dir, image)
    return True


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
