"""Fuzz one parser: `pip install atheris`, then `python -m tests.fuzz TARGET [--seconds 300]`.

The run goes on past a finding. It prints each kind once, and keeps its input in the folder that it names.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["csiloc", "csiloc_proto", "csiloc_trainer", "csiloc_edge", "mcap"]):
    from tests.fuzz.targets import TARGETS, survives

# Atheris itself keeps a few kB from every input, so the limit on one allocation is the tighter one.
LIMITS = ["-max_len=8192", "-timeout=60", "-rss_limit_mb=6144", "-malloc_limit_mb=256", "-verbosity=0"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=300, help="of processor time")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{options.target}-"))
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(TARGETS[options.target][0](folder)):
        (corpus / f"seed{number}").write_bytes(seed)
    logging.disable()
    deadline, findings, runs = time.process_time() + options.seconds, set(), 0

    def attempt(data):
        nonlocal runs
        runs += 1
        try:
            survives(options.target, data, folder)
        except Exception as error:  # noqa: BLE001 - any exception is what the fuzzer is looking for
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in findings:
                findings.add(kind)
                (kept := folder / f"finding{len(findings)}").write_bytes(data)
                print(f"{kept}\n{traceback.format_exc()}", flush=True)
        if time.process_time() > deadline:
            print(f"{runs} inputs, {time.process_time():.0f} s of CPU, {len(findings)} kinds of finding")
            sys.stdout.flush()
            os._exit(bool(findings))  # libFuzzer would report any other exit as a crash

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", *LIMITS], attempt)
    atheris.Fuzz()


main()
