"""DICHASUS files, as they are published and as they get damaged."""

import io
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csiloc_proto.capture import read_capture
from csiloc_proto.errors import CsilocError
from csiloc_proto.formats.dichasus import read_dichasus
from csiloc_proto.formats.dichasus_taps import TAPS
from csiloc_proto.formats.tfrecord import ExampleReader, read_records
from tests.support import hall
from tests.support.needs import shared_data

ROUTE = hall.wander()[:40]
TIMES_S = 100 + hall.PERIOD_S * np.arange(len(ROUTE))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dichasus-0152.tfrecords"


def read(path):
    skipped = Counter()
    (frames,) = read_dichasus(path, skipped)
    return frames, skipped


def likeness(a, b):
    """Per record, whatever its common phase."""
    a, b = (x.reshape(len(x), -1) for x in (a, b))
    return np.abs(np.vecdot(a, b)) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("tones", [64, 1024])
@pytest.mark.parametrize("drift_taps", [0, 20])
def test_taps_are_the_inverse_transform_of_the_calibrated_channel_about_its_mean_delay(
    path, tones, drift_taps
):
    frames, skipped = read(hall.write(path, ROUTE, tones=tones, drift_taps=drift_taps))
    h = hall.channel(ROUTE, tones)[:, hall.CHANNELS.ravel()]
    slope = np.angle(np.vecdot(h[..., :-1], h[..., 1:]).sum(1))
    h *= np.exp(-1j * slope[:, None, None] * np.arange(tones))
    expected = np.fft.ifft(np.fft.ifftshift(h, 2))[..., TAPS]
    assert likeness(frames.csi, expected).min() > 0.9995
    assert np.linalg.norm(frames.csi) == pytest.approx(np.linalg.norm(expected), rel=0.005)
    assert np.array_equal(frames.position_m, ROUTE)
    assert frames.setup.coherent == tuple(tuple(range(8 * k, 8 * k + 8)) for k in range(4))
    assert not skipped


def test_a_file_from_tensorflows_own_writer_is_read_with_its_own_keys_and_antenna_count(path, caplog):
    tf = pytest.importorskip("tensorflow")

    def tensor(values):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[tf.io.serialize_tensor(values).numpy()]))

    with tf.io.TFRecordWriter(str(path)) as writer:
        for k in range(3):
            features = {
                "csi": tensor(np.full((21, 1024, 2), (k + 1, 0), np.float32)),
                "pos-lidar": tensor(np.array([k, -2.5])),
                "mac": tensor("a string"),
                "time": tf.train.Feature(float_list=tf.train.FloatList(value=[k / 2])),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
    capture = read_capture(path)
    (frames,) = capture.batches
    assert (capture.format, frames.csi.shape) == ("dichasus", (3, 21, 1, len(TAPS)))
    assert frames.csi[:, 0, 0, TAPS.index(0)] == pytest.approx([1, 2, 3], rel=1e-5)
    assert frames.position_m.tolist() == [[0, -2.5], [1, -2.5], [2, -2.5]]
    assert frames.time_ns.tolist() == [0, 500_000_000, 1_000_000_000]
    assert "reftx-offsets-dichasus-0152.json is not beside" in caplog.text
    assert "spec.json is not beside" in caplog.text


def test_the_real_sets_side_files_are_understood(path):
    hall.write(path, ROUTE, tones=1024)
    real = shared_data("samples/dichasus")
    shutil.copy(real / "dichasus-cf0x-metadata-excerpt.json", path.with_name("spec.json"))
    shutil.copy(real / "reftx-offsets-dichasus-cf02.json", path.with_name(f"reftx-offsets-{path.stem}.json"))
    setup = read(path)[0].setup
    assert setup.antennas[:8] == (6, 2, 16, 18, 28, 5, 10, 14)
    assert (setup.channel_mhz, setup.bandwidth_mhz) == (1272, 50)


def test_one_offsets_file_may_serve_a_whole_set_and_its_absence_changes_the_set_up(path):
    before, _ = read(hall.write(path, ROUTE))
    shared = path.with_name(f"reftx-offsets-{path.stem}.json").rename(
        path.with_name("reftx-offsets-dichasus-015x.json")
    )
    assert np.array_equal(read(path)[0].csi, before.csi)
    shared.unlink()
    assert read(path)[0].setup != before.setup


def test_a_missing_antenna_is_left_out_and_not_taken_for_the_last_channel(path):
    channels = hall.CHANNELS.copy()
    channels[0, 1, 2] = -1
    path.with_name("spec.json").write_text(json.dumps(hall.spec(channels=channels)))
    frames, _ = read(hall.write(path, ROUTE))
    assert frames.setup.antennas == tuple(channels[channels >= 0])
    assert [len(group) for group in frames.setup.coherent] == [7, 8, 8, 8]


@pytest.mark.parametrize(
    "order",
    [np.random.default_rng(0).permutation(40), np.r_[20:40, :20], np.r_[:9, 30, 9:30, 31:40]],
    ids=["shuffled", "halves swapped", "one astray"],
)
def test_records_out_of_order_are_sorted(path, order):
    frames, _ = read(hall.write(path, ROUTE[order], time_s=TIMES_S[order]))
    assert np.array_equal(frames.position_m, ROUTE)
    assert not frames.epoch.any()


@pytest.mark.parametrize("restart_s", [0, 100, 100.07, 102])
def test_a_clock_that_restarts_keeps_the_files_order_and_starts_an_epoch(path, restart_s):
    frames, _ = read(hall.write(path, ROUTE, time_s=np.r_[TIMES_S[:20], TIMES_S[:20] - 100 + restart_s]))
    assert np.array_equal(frames.position_m, ROUTE)
    assert frames.epoch.tolist() == [0] * 20 + [1] * 20
    assert np.diff(frames.time_ns) * 1e-9 == pytest.approx(hall.PERIOD_S, abs=1e-3)


def test_corrupt_records_are_counted_but_a_dead_antenna_condemns_none(path):
    noise = np.random.default_rng(0).normal(0, 0.1, (32, 2048)).view(complex)

    def damage(k, h):
        h[5] = noise[0]
        if k == 3:
            h[7] = noise[1]
        elif k in (10, 20, 30):
            h[:] = {10: noise, 20: np.nan, 30: 0}[k]

    frames, skipped = read(hall.write(path, ROUTE, tones=1024, damage=damage))
    assert skipped == {"corrupt CSI": 4}
    assert np.array_equal(frames.position_m, np.delete(ROUTE, [3, 10, 20, 30], 0))


@pytest.mark.parametrize(
    ("start", "stop", "insert", "cause"),
    [
        (900, 901, b"?", "damaged"),
        (2, 3, b"?", "damaged"),
        (900, 5000, b"", "damaged"),
        (900, None, b"", "torn end"),
    ],
    ids=["payload", "length", "bytes lost", "torn"],
)
def test_damage_costs_only_the_record_that_it_is_in(path, start, stop, insert, cause):
    content = bytearray(hall.write(path, ROUTE).read_bytes())
    record = 7 if stop else 39
    at = record * len(content) // len(ROUTE)
    content[at + start : stop and at + stop] = insert
    path.write_bytes(content)
    frames, skipped = read(path)
    assert skipped == {cause: 1}
    assert np.array_equal(frames.position_m, np.delete(ROUTE, record, 0))


def test_tfrecords_of_something_else_are_refused_with_the_cause(path):
    path.write_bytes(hall.record({"image": np.zeros((8, 8), np.float32)}) + hall.framed(b"text"))
    with pytest.raises(CsilocError, match="not a DICHASUS record"):
        read_capture(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("spec.json", "<html>"),
        ("spec.json", '{"antennas": [{"assignments": [[0, 32]]}]}'),
        ("reftx-offsets-dichasus-0152.json", '{"cpo": [0], "sto": [0]}'),
    ],
)
def test_a_side_file_that_does_not_fit_is_named(path, name, content):
    hall.write(path, ROUTE).with_name(name).write_text(content)
    with pytest.raises(CsilocError, match=name):
        read(path)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 70), st.binary(min_size=1, max_size=4))
def test_a_malformed_example_gives_values_or_a_value_error(at, junk):
    payload = bytearray(hall.record({"csi": np.ones((2, 2, 2), np.float32), "time": 1.0})[12:-4])
    payload[at : at + len(junk)] = junk
    try:
        values = ExampleReader(frozenset({b"csi", b"time"})).read(memoryview(payload))
    except ValueError:
        return
    assert all(value.dtype.kind == "f" for value in values.values())


def test_records_of_one_length_may_order_their_keys_differently():
    features = {"csi": np.ones((2, 4, 2), np.float32), "time": 1.0, "pos-tachy": np.arange(3.0)}
    examples = [features, features | {"time": 2.0}, dict(reversed((features | {"time": 3.0}).items()))]
    file, reader = io.BytesIO(b"".join(map(hall.record, examples))), ExampleReader(frozenset({b"time"}))
    assert [reader.read(payload)[b"time"].item() for payload in read_records(file, Counter())] == [1, 2, 3]
