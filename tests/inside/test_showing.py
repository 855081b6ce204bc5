"""Two builds compared, the command and the report."""

import json
from html.parser import HTMLParser

import polars as pl
import pytest
from pytest import approx

import rocprof_pipeline as rp
from rocprof_pipeline.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore:.*no_agent")
KERNEL = "/sgl-workspace/FlyDSL-lab/kernels/layernorm_kernel.py"


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        try:
            main(list(map(str, arguments)))
        except SystemExit as end:
            assert (end.code or 0) == status
        return capsys.readouterr()

    return command


@pytest.fixture
def layernorm(copied):
    """A trace with the snapshot of its source, of which line N reads `code N`."""

    def make(to="run", inserted=0):
        folder = next(copied("mi350x-7.2-layernorm", to).glob("ui_*"))
        lines = ["# new"] * inserted + [f"code {n}" for n in range(1, 300)]
        (folder / "source_1_layernorm_kernel.py").write_text("\n".join(lines))
        return folder

    return make


def edit_code(folder, change):
    document = json.loads((folder / "code.json").read_text())
    for row in document["code"][1:]:
        change(row)
    (folder / "code.json").write_text(json.dumps(document))


@pytest.mark.parametrize("by", ["kernel_name", "class", "line"])
@pytest.mark.parametrize("form", ["", "/stats_*"])
def test_the_variant_is_slower_although_its_latency_falls(inside, by, form):
    old, new = (
        rp.scan(f"{inside}/thread-trace/mi300x-7.1-gemm{its}{form}") for its in ("", "-variant")
    )
    assert (
        new.trace_stats().collect()["latency"].item()
        < old.trace_stats().collect()["latency"].item()
    )
    changes = old.diff(new, by=by).collect()
    first = changes.row(0, named=True)
    assert (first["measure"], first["verdict"]) == ("wave_cycles", "slower")
    assert first["change_percent"] == approx(29.5, abs=0.1)
    for side in ("before", "after") if by != "kernel_name" else ():
        assert changes[side][1:].sum() == approx(first[side], rel=1e-3)
    assert new.diff(old, by=by).collect()["verdict"][0] == "faster"
    assert set(old.diff(old, by=by).collect()["verdict"]) == {"same"}


def test_diff_names_the_lines_that_changed(inside):
    old, new = (
        rp.scan(inside / f"thread-trace/gfx950-preview-gemm{its}") for its in ("", "-variant")
    )
    changes = old.diff(new, by="line").filter(pl.col("verdict") != "same").collect()
    assert changes.select(pl.col("source").str.replace(".*:", ""), "verdict").rows() == [
        ("103", "faster"),
        ("98", "slower"),
    ]


def test_diff_follows_lines_that_an_edit_moved(layernorm):
    def move(row):
        path, _, line = row[3].rpartition(":")
        row[3] = f"{path}:{int(line) + 7}" if path == KERNEL else row[3]

    old, new = layernorm(), layernorm("later", inserted=7)
    edit_code(new, move)
    changes = rp.scan(old).diff(rp.scan(new), by="line").collect()
    assert changes["before"].to_list() == changes["after"].to_list() and changes.height > 5


def test_samples_are_compared_by_their_shares(inside):
    old, new = (
        rp.scan(inside / f"pc-sampling/gfx1201-7.2.4-host-trap-{n}") for n in (10000, 100000)
    )
    changes = old.diff(new, by="class").collect()
    assert (changes["before"].sum(), changes["after"].sum()) == approx((100, 100))
    assert changes.select("calls_before", "calls_after").row(0) == (7727, 731)


def test_the_commands_put_the_answer_first(inside, run):
    traces = inside / "thread-trace"
    said = run(
        "diff",
        traces / "mi300x-7.1-gemm",
        traces / "mi300x-7.1-gemm-variant",
        "--threshold",
        9,
        status=3,
    )
    assert "is slower" in said.out.splitlines()[1] and "vector ALU" in said.out
    said = run("summary", traces / "mi350x-7.2-mla-decode").out
    assert said.index("NOT TYPICAL") < said.index("%")
    assert "No wave ran" in run("summary", traces / "mi300x-7.1-no-waves").out
    said = run("hotspots", traces / "gfx950-preview-gemm", "--by", "line", "--blame", "--top", 1)
    assert said.out.splitlines()[2].startswith("gemm_afp4wfp4.py:98 ") and "more rows" in said.err
    viewer = inside / "pc-sampling/viewer-7.1.1-by-instruction"
    rows = json.loads(run("hotspots", viewer, "--by", "loop", "--format", "json").out)
    assert sum(row["cost"] for row in rows) == 4690


class Page(HTMLParser):
    def __init__(self, source, path, **options):
        super().__init__()
        rp.scan(source).write_report(path, **options)
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_report_keeps_source_and_assembly_as_text(layernorm, tmp_path):
    markup, folder = '</pre><blink a="', layernorm()
    snapshot = folder / "source_1_layernorm_kernel.py"
    snapshot.write_text(snapshot.read_text().replace("code", f"{markup}code"))

    def mark(row):
        row[0] += markup
        row[3] = row[3].replace("universal", markup.replace("/", ""))

    edit_code(folder, mark)
    page = Page(folder, tmp_path / "report.html")
    assert "blink" not in page.tags and {"svg", "path"} <= set(page.tags)
    assert f"{markup}code 151" in page.text and f"s_endpgm{markup}" in page.text


def test_source_comes_only_from_snapshots_or_the_users_folder(layernorm, tmp_path):
    folder, report, own = layernorm(), tmp_path / "report.html", tmp_path / "checkout"
    (private := tmp_path / "private.py").write_text("not to be shown\n" * 300)
    (own / "kernels").mkdir(parents=True)
    (own / "kernels/layernorm_kernel.py").write_text("from the checkout\n" * 300)
    (own / "private.py").symlink_to(private)
    snapshot = folder / "source_1_layernorm_kernel.py"
    snapshot.unlink()
    snapshot.symlink_to(private)
    edit_code(
        folder, lambda row: row.__setitem__(3, row[3] if KERNEL in row[3] else f"{private}:2")
    )
    assert "not to be shown" not in Page(folder, report).text
    text = Page(folder, report, source_folder=own).text
    assert "from the checkout" in text and "not to be shown" not in text
    with pytest.raises(rp.ProfilerError, match="no folder"):
        Page(folder, report, source_folder=tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("thread-trace/mi300x-7.1-gemm", "hot loop"),
        ("thread-trace/mi300x-7.1-no-waves", "No wave ran"),
        ("thread-trace/mi350x-7.2-paged-attention", "48 of the 56"),
        ("thread-trace/mi300x-7.1-gemm*", "a traced wave lives"),
        ("pc-sampling/viewer-7.1.1-by-instruction", "kernel.cpp:552"),
        ("pc-sampling/gfx1201-host-trap-10000", "No source lines"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*trace_not_typical")
def test_the_report_of_each_kind_of_capture(inside, tmp_path, source, said):
    assert said in Page(f"{inside}/{source}", tmp_path / "report.html").text
