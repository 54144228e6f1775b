import pytest

from actedge.evaluate.speed.board import EnergyMeter, power_w
from actedge.evaluate.speed.measure import Capacity


def monitor(folder, driver, rails):
    folder.mkdir()
    (folder / "name").write_text(f"{driver}\n")
    for channel, (label, millivolts, milliamps) in enumerate(rails, 1):
        (folder / f"in{channel}_label").write_text(f"{label}\n")
        (folder / f"in{channel}_input").write_text(f"{millivolts}\n")
        (folder / f"curr{channel}_input").write_text(f"{milliamps}\n")


@pytest.mark.parametrize(
    ("driver", "rails", "watts"),
    [
        ("ina3221", [("VDD_IN", 5000, 1400), ("VDD_CPU_GPU_CV", 5000, 400)], 7.0),
        ("ina3221", [("VDD_GPU_SOC", 20000, 200), ("VDD_CPU_CV", 20000, 50), ("NC", 9, 9)], 5.0),
        ("nct6775", [("Vcore", 1000, 1000)], None),
    ],
)
def test_power_is_the_input_rail_or_else_the_sum(tmp_path, driver, rails, watts):
    monitor(tmp_path / "hwmon1", driver, rails)
    assert power_w(tmp_path) == watts
    with EnergyMeter(tmp_path) as meter:
        pass
    assert (meter.joules is None) == (watts is None)


@pytest.mark.parametrize(
    ("dropped", "p95_ms", "fits"), [(10, 250, True), (11, 250, False), (0, 251, False)]
)
def test_cameras_fit_with_few_drops_and_little_latency(dropped, p95_ms, fits):
    capacity = Capacity.judged(4, 10, 1000 - dropped, dropped, {"p95": p95_ms}, None)
    assert (capacity.fits, capacity.camera_fps) == (fits, 25)
