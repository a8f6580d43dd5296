"""`kcat` behind the line protocol of `clients/application.py`. It only produces and consumes."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from itertools import groupby

from clients.programs.lines import ADDRESS, Fields, end_of_input, report, serve

KCAT = ["kcat", "-b", ADDRESS]


def translate(output: Iterable[str]) -> None:
    for line in output:
        if change := re.search(r"rebalanced .*: (assigned|revoked): (.*)", line):
            report(change[1], partitions=[int(n) for n in re.findall(r"\[(\d+)]", change[2])])
        elif record := re.fullmatch(r"record (.*)\t(.*)\tunit=(.*)\n", line):
            report("record", key=record[1], value=record[2], unit=record[3])
        else:
            sys.stderr.write(line)


class Program:
    def produce(self, topic: str, records: Sequence[Fields]) -> None:
        for unit, alike in groupby(records, lambda record: record["unit"]):
            lines = "".join(f"{record['key']}\t{record['value']}\n" for record in alike)
            command = [*KCAT, "-P", "-t", topic, "-K", "\t", "-H", f"unit={unit}"]
            subprocess.run(command, input=lines, text=True, check=True)

    def consume(self, group: str, topic: str, committed: bool) -> None:
        command = [*KCAT, "-G", group, "-X", "auto.offset.reset=earliest", "-u"]
        command += ["-f", "record %k\t%s\t%h\n", topic]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as kcat:
            readers = [
                threading.Thread(target=translate, args=[output])
                for output in (kcat.stdout, kcat.stderr)
            ]
            for reader in readers:
                reader.start()
            end_of_input().wait()
            kcat.terminate()
            for reader in readers:
                reader.join()
        sys.exit(kcat.returncode)


serve(Program())
