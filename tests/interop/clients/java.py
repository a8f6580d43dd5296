"""Runs the programs of `java/src` and `examples`, which `install` has compiled, and Kafka's own."""

from pathlib import Path

BUILT = Path(__file__).parents[3] / "target/interop/java"
RESOURCES = Path(__file__).parents[1] / "java/resources"


def java_command(main_class: str, heap: str = "256m") -> list[str]:
    # The programs are short-lived, so a quick start matters more than fast code.
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Xmx{heap}"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    classes = f"{BUILT}/classes:{RESOURCES}:{BUILT}/lib/*"
    return ["java", *quick_start, quiet, "-cp", classes, main_class]
