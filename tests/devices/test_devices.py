"""The number of devices is fixed when JAX starts, so these suites run in a process of their own."""

from tests.devices.processes import finish, start

SUITES = ["tests/devices/as_on_a_card.py", "tests/devices/on_four_devices.py"]


def test_four_devices_and_the_route_of_a_card():
    process = start("-m", "pytest", "-q", "-p", "no:cacheprovider", *SUITES, n_devices=4)
    (output,) = finish(process, seconds=900)
    assert process.returncode == 0, output
