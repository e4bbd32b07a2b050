"""CEL device selectors."""

import subprocess
import sys

import pytest

from slicewright.manifests.devices.selectors import Selector
from tests.manifests.devices.objects import DRIVER, device, resource_slice
from tests.manifests.documents import objects

OWN, MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"


def read(*devices):
    return objects(resource_slice("n", *devices))[0].body.devices


ATTRIBUTES = {
    "index": {"int": 3},
    "mig": {"bool": False},
    "cuda": {"version": "12.4.1"},
    "resource.kubernetes.io/pcieRoot": {"string": "pci0"},
}
[GPU] = read(device("d", "NVIDIA H100", ATTRIBUTES, capacity={"memory": {"value": "80Gi"}}))


@pytest.mark.parametrize(
    ("expression", "passes"),
    [
        (f"device.driver == '{DRIVER}' && {OWN}.index == 3 && !{OWN}.mig", True),
        (f"{OWN}.index in [0, 1]", False),
        (f"{OWN}.model.lowerAscii().matches('^.*h100.*$')", True),
        ('device.attributes["resource.kubernetes.io"]["pcieRoot"] == "pci0"', True),
        (f"{MEMORY}.isGreaterThan(quantity('80G'))", True),
        (f"{MEMORY}.isGreaterThan(quantity('80Gi'))", False),
        (f"{MEMORY}.compareTo(quantity('81920Mi')) == 0 && {MEMORY} == quantity('81920Mi')", True),
        (f"{MEMORY}.sub(quantity('81Gi')).sign() == -1 && quantity('1k').add(1).asInteger() == 1001", True),
        ("quantity('-500m').isInteger() || isQuantity('80GB')", False),
        (
            f"{OWN}.cuda.isGreaterThan(semver('12.4.1-rc.1')) && {OWN}.cuda.isLessThan(semver('12.10.0'))",
            True,
        ),
        (f"{OWN}.cuda.minor() == 4 && {OWN}.cuda == semver('12.4.1+build')", True),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('v1.2', true).patch() == 0", True),
        ("isSemver('1.2')", False),
        (f"has({OWN}.profile) && {OWN}.profile == '1g'", False),
        (f"'index' in {OWN} && !('index' in device.attributes['other.example.com'])", True),
        (f"{OWN}.?profile.orValue('whole') == 'whole'", True),
        (f"cel.bind(gpu, {OWN}, gpu.index + 0 == 4)", None),
        (f"cel.bind(gpu, {OWN}, gpu.index == 4)", False),
        (f"{OWN}.exists(name, name == 'cuda') && {OWN}.size() == 4", True),
        (f"{OWN}.profile == '1g' || true", True),
        ("device.allowMultipleAllocations", False),
        (f"sets.contains([1], [{OWN}.index])", None),
    ],
)
def test_an_expression_is_evaluated_as_in_kubernetes_or_else_named(expression, passes):
    selector = Selector(expression)
    assert (selector.error, bool(selector.unevaluated)) == ("", passes is None)
    assert selector.evaluate(GPU) is (passes is not False)


@pytest.mark.parametrize(
    ("expression", "words"),
    [("device.driver ==", "Syntax error"), ("gpu.index == 1", "gpu.index"), ("1 + 1", "true or false")],
)
def test_what_the_api_server_would_refuse_is_an_error(expression, words):
    assert words in Selector(expression).error


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f"{OWN}.profile == '1g'", "profile"),
        (f"{OWN}.model > 3", "overload"),
        (f"{OWN}.model", "neither true nor false"),
        (f"{MEMORY}.isLessThan({OWN}.cuda)", "not a quantity"),
        ("".join(f"[0,1,2,3,4,5,6,7,8,9].all(v{at}, " for at in range(9)) + "true" + ")" * 9, "budget"),
    ],
)
def test_a_failure_on_a_device_is_reported(expression, words):
    assert words in Selector(expression).evaluate(GPU)


def test_an_expression_that_doubles_a_string_is_not_run():
    expression = "cel.bind(s, device.driver, " + "cel.bind(s, s + s + s + s, " * 12 + "s == ''" + ")" * 13
    assert Selector(expression).unevaluated


def test_devices_that_differ_only_in_what_is_not_read_are_evaluated_once(monkeypatch):
    selector, runs = Selector(f"{OWN}.model == 'H100'"), []
    run = selector._run
    monkeypatch.setattr(selector, "_run", lambda **given: runs.append(given) or run(**given))
    models = ["H100", "A100"] * 50
    devices = read(*(device(f"d{at}", each, {"uuid": {"int": at}}) for at, each in enumerate(models)))
    assert [selector.evaluate(each) for each in devices] == [True, False] * 50
    assert len(runs) == 2


def test_the_runtime_is_not_loaded_without_a_selector():
    code = "import sys, slicewright.manifests; print('cel_expr_python' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
