"""Builds the programs of `programs/rust`, which Cargo knows as examples."""

import json
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[3]


@cache
def rust_example(name: str) -> str:
    build = ["cargo", "build", "--quiet", f"--example={name}", "--message-format=json"]
    output = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    artifacts = [json.loads(line) for line in output.splitlines()]
    return str(next(a["executable"] for a in artifacts if a.get("executable")))
