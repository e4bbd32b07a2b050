"""Tests of the `status` and `demo` commands."""

import re

from tests.cli.inputs import AT_NOW, contested_block


def test_status_draws_the_fleet_and_writes_a_page(run, save, tmp_path):
    ran = run("status", save(contested_block()), *AT_NOW, "--html", tmp_path / "status.html")
    assert (ran.status, ran.err) == (0, "")
    assert "\n  ■■·\n" in ran.out
    assert "128 of 1,024 chips" in ran.out
    assert "128 of 1,024 chips" in (tmp_path / "status.html").read_text()


def test_the_demo_shows_a_proved_fit_preemption_and_wait(run, tmp_path):
    ran = run("demo", "--html", tmp_path / "demo.html")
    assert (ran.status, ran.err) == (0, "")
    assert re.findall(r"^team-\S+  (\w+)  proved", ran.out, re.MULTILINE) == ["fit", "preempt", "wait"]
    assert ran.out.count("proved optimal by the kernels") == 2
    ours, greedy = map(float, re.findall(r"losing ([0-9.]+) chip-hours", ran.out))
    assert ours <= greedy
    assert max(map(len, ran.out.splitlines())) <= 100
    assert "team-a/pretrain" in (tmp_path / "demo.html").read_text()
