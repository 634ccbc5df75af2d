"""`python -m benchmarks.soak [MINUTES]`: 2,000 simulated packets a second from three receivers, recorded.

Nothing may be lost, and after the first two minutes each service's memory has to stay within 5%.
"""

import argparse
import sys

import psutil
from tqdm import trange

from benchmarks.pipeline import missed, site
from benchmarks.table import Row, show
from tests.support.load import RECEIVERS, Traffic

_WARM_UP_S = 120
_SAMPLE_S = 5


def measure(minutes: float = 20) -> list[Row]:
    traffic = Traffic(2000 / len(RECEIVERS))
    with site(RECEIVERS, "[record]\nrotate_mb = 64\nkeep_mb = 256\n") as rig:
        rig.start("record")
        rig.ready("recorder")
        sizes_mb: dict[str, list[float]] = {name: [] for name in rig.processes}
        with rig.flow(traffic):
            for elapsed_s in trange(
                _SAMPLE_S, round(60 * minutes) + 1, _SAMPLE_S, desc="soaking", mininterval=30
            ):
                rig.during(_SAMPLE_S)
                if elapsed_s >= min(_WARM_UP_S, 30 * minutes):
                    for name, process in rig.processes.items():
                        sizes_mb[name].append(psutil.Process(process.pid).memory_info().rss / 1e6)
        unlocated, recorder = missed(rig, rig.written), rig.statuses["recorder"]
        causes = rig.statuses["locator"].skipped
        unrecorded = rig.written - recorder.handled + sum(recorder.skipped.values())
    spreads = {name: max(sizes) / min(sizes) - 1 for name, sizes in sizes_mb.items()}
    return [
        Row(
            f"Soak: {minutes:g} minutes, {rig.written:,} frames",
            f"{unlocated} not located{f' {causes}' if causes else ''}, "
            f"{unrecorded} not recorded, {rig.subscriber.lost} messages lost",
            "",
            "nothing lost",
            unlocated == unrecorded == rig.subscriber.lost == 0,
        ),
        Row(
            "Soak: memory, and its spread after warming up",
            ", ".join(
                f"{name} {sizes_mb[name][-1]:.0f} MB ({spread:.1%})" for name, spread in spreads.items()
            ),
            "",
            "within 5%",
            max(spreads.values()) <= 0.05,
        ),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Soak the live path.")
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    show(rows := measure(parser.parse_args().minutes))
    sys.exit(not all(row.met for row in rows))
