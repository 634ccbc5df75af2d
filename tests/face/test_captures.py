import csv
import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat

from csiloc.reading import read
from csiloc_proto.capture import read_capture
from csiloc_proto.errors import CsilocError
from csiloc_proto.recording import RecordingWriter
from csiloc_proto.wire import to_message
from tests.support.logs import DRONE, PHONE, atheros, contents, decode, random_csi, records
from tests.support.processes import CSILOC, csiloc, refusal

CSI = random_csi((40, 3, 2, 56), 511)
ODD = random_csi((3, 3, 56), 511, seed=1)


@pytest.fixture
def log(tmp_path):
    """Forty ordinary frames at 10 a second, among one of each thing that is left out."""
    parts = [atheros(csi, 100_000 * i, sequence=i) for i, csi in enumerate(CSI)]
    parts[1:1] = atheros(ODD, 1), atheros(), atheros(ODD, 2, mhz=2412), atheros(ODD, 3, sender=PHONE)
    (path := tmp_path / "south.dat").write_bytes(b"".join(parts) + parts[0][:50])
    return path


def test_read_gives_the_dominant_transmitters_commonest_shape_and_counts_the_rest(log):
    reading = read(str(log))
    assert reading.csi.dtype == np.complex64
    assert np.array_equal(reading.csi, CSI)
    assert np.allclose(reading.time, np.arange(40) / 10)
    assert (len(reading), reading.transmitter, reading.format) == (40, DRONE, "atheros")
    assert (reading.sequence.tolist(), reading.tones[0], reading.rssi.shape) == ([*range(40)], -28, (40, 3))
    left_out = {"no CSI in the record": 1, "torn end": 1, "other transmitter": 1, "other shape or channel": 2}
    assert reading.skipped == left_out


@pytest.mark.parametrize(
    ("choice", "time_s"),
    [
        ({"shape": "3×3×56", "channel_mhz": 2437}, 1e-6),
        ({"channel_mhz": 2412}, 2e-6),
        ({"transmitter": PHONE}, 3e-6),
    ],
)
def test_read_takes_another_shape_channel_or_transmitter(log, choice, time_s):
    reading = read(log, **choice)
    assert np.array_equal(reading.csi, [ODD])
    assert reading.time.tolist() == [time_s]


@pytest.mark.parametrize(("format", "shape"), [("atheros", "2x1x56"), ("intel5300", "3x1x30")])
def test_one_shape_of_a_mixed_and_damaged_log_comes_in_time_order(format, shape, tmp_path):
    (path := tmp_path / "log").write_bytes(b"damage".join([b"".join(records(format))] * 2))
    frames = max(read_capture(path).batches, key=len)
    reading = read(path, shape=shape, transmitter=DRONE)
    assert np.array_equal(reading.csi, frames.csi[frames.streams == 1, :, :1])
    assert np.array_equal(reading.time, frames.time_ns[frames.streams == 1] / 1e9)


def test_a_shape_that_is_not_there_lists_those_that_are(log):
    with pytest.raises(CsilocError, match=r"3x2x56 at 2437 MHz \(40\)"):
        read(log, shape="1x1x56")


def test_a_recording_is_read_one_receiver_at_a_time(tmp_path):
    [frames], _ = decode(b"".join(atheros(csi, 1000 * i) for i, csi in enumerate(CSI)))
    with (path := tmp_path / "bus.mcap").open("wb") as file:
        writer = RecordingWriter(file)
        for receiver, rows in (("south", slice(20, 40)), ("west", slice(5)), ("south", slice(20))):
            writer.add(0, to_message(replace(frames[rows], receiver=receiver)))
        writer.finish()
    with pytest.raises(CsilocError, match=r"south \(40\), west \(5\).*--receiver"):
        read(path)
    south = read(path, receiver="south")
    assert np.array_equal(south.csi, np.roll(CSI, 20, axis=0))
    assert (np.diff(south.time) > 0).all()
    assert (south.epoch[-1], south.skipped) == (1, {"other receiver": 5})


def test_info_describes_each_file(log, tmp_path):
    others = {format: tmp_path / format for format in ("intel5300", "nexmon", "esp32")}
    for format, path in others.items():
        path.write_bytes(b"".join(records(format)))
    first, *rest = json.loads(csiloc("info", log, *others.values(), "--json").stdout)
    assert [(entry["format"], entry["frames"]) for entry in rest] == [*zip(others, (12, 6, 12), strict=True)]
    assert (first["format"], first["frames"]) == ("atheros", 43)
    assert first["skipped"] == {"no CSI in the record": 1, "torn end": 1}
    assert (first["shapes"], first["transmitters"]) == ({"3x2x56": 40, "3x3x56": 3}, {DRONE: 42, PHONE: 1})
    assert "43 in 3.9 s, 10.51 a second" in csiloc("info", log).stdout


def test_info_says_why_a_log_has_no_csi_and_fails_on_what_is_no_capture(tmp_path):
    (path := tmp_path / "log").write_bytes(atheros() * 5)
    assert "not patched" in csiloc("info", path).stdout
    path.write_bytes(b"")
    assert "empty" in refusal("info", path)
    assert "No such file" in refusal("info", tmp_path / "absent")


def test_info_carries_on_past_a_missing_file(log, tmp_path):
    done = subprocess.run([*CSILOC, "info", tmp_path / "absent", log], capture_output=True, text=True)
    assert (done.returncode, "absent: No such file" in done.stderr, "43 in 3.9 s" in done.stdout) == (
        1,
        True,
        True,
    )


def test_an_exported_array_file_reads_back_as_the_log_did(log, tmp_path):
    csiloc("export", log, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as stored:
        assert np.array_equal(stored["csi"], CSI)
        assert (stored["time"][1], stored["rssi"][0, 0], stored["tones"][-1]) == (0.1, -55, 28)
    ordinary, _ = decode(b"".join(atheros(csi, 100_000 * i, sequence=i) for i, csi in enumerate(CSI)))
    assert contents(read_capture(tmp_path / "out.npz").batches) == contents(ordinary)


def test_export_writes_csv_and_mat(log, tmp_path):
    csiloc("export", log, "-o", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    column = [complex(int(row["re_rx2_tx1_tone-27"]), int(row["im_rx2_tx1_tone-27"])) for row in rows]
    assert (column, float(rows[1]["time"])) == (CSI[:, 2, 1, 1].tolist(), 0.1)
    csiloc("export", log, "-o", tmp_path / "out.mat")
    matlab = loadmat(tmp_path / "out.mat")
    assert np.array_equal(matlab["csi"], CSI)
    assert matlab["time"].shape == (40, 1)


def test_export_never_overwrites_the_capture_or_guesses_a_format(tmp_path):
    (path := tmp_path / "serial.csv").write_bytes(content := b"".join(records("esp32")))
    assert "also an input" in refusal("export", path, "-o", path)
    assert path.read_bytes() == content
    assert ".npz, .csv, .mat" in refusal("export", path, "-o", tmp_path / "out.h5")
