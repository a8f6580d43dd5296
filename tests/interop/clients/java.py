"""Runs the programs of `java/src`, which `install` has compiled."""

from pathlib import Path

BUILT = Path(__file__).parents[3] / "target/interop/java"


def java_command(main_class: str) -> list[str]:
    # The programs are short-lived, so a quick start matters more than fast code.
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return ["java", *quick_start, "-cp", f"{BUILT}/classes:{BUILT}/lib/*", main_class]
