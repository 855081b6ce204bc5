import json
import os
import sys
import tty

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.cli.options import Format
from rocprof_pipeline.cli.output import claim, show

NAMES = ["=1+2", "-5+6", "@SUM(7)", "[bold]\x1b[2J", "plain"]
FRAME = pl.DataFrame({"name": NAMES, "value": [-0.1, 1 / 3, None, 1e20, 12345678.0]})


def test_csv_keeps_digits_and_runs_no_formula(capsys):
    show(FRAME, Format.csv)
    shown = pl.read_csv(capsys.readouterr().out.encode())
    assert shown["name"].to_list() == ["'=1+2", "'-5+6", "'@SUM(7)", *NAMES[3:]]
    assert shown["value"].equals(FRAME["value"])


def test_json_is_exact(capsys):
    show(FRAME, Format.json)
    assert json.loads(capsys.readouterr().out) == FRAME.to_dicts()


def test_a_table_shows_markup_and_control_characters_as_text(capsys):
    show(FRAME)
    assert "[bold]\\x1b[2J" in capsys.readouterr().out


def test_nothing_is_overwritten_without_force(tmp_path):
    assert claim(tmp_path / "new", force=False) == tmp_path / "new"
    assert claim(tmp_path, force=True) == tmp_path
    with pytest.raises(rp.ProfilerError, match="--force"):
        claim(tmp_path, force=False)


@pytest.mark.parametrize("format", Format)
def test_no_control_character_reaches_a_terminal(monkeypatch, format):
    name = "a\x1b[2J\x9b1m\x7f\x07\r\u202eb"
    reading, writing = os.openpty()
    tty.setraw(writing)
    with (
        os.fdopen(writing, "w", encoding="utf-8") as terminal,
        os.fdopen(reading, "rb", 0) as screen,
    ):
        monkeypatch.setattr(sys, "stdout", terminal)
        show(pl.DataFrame({"kernel_name": [name], name: [[name]]}), format)
        print("end", flush=True)
        shown = b""
        while not shown.endswith(b"end\n"):
            shown += screen.read(4096)
    assert shown.decode().replace("\n", "").isprintable()
    if format == Format.json:
        assert json.loads(shown[:-4]) == [{"kernel_name": name, name: [name]}]
