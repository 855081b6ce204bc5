"""The examples run, the generated pages are current, and the links lead somewhere."""

import doctest
import inspect
import re
import shlex

import pytest

from tests.needs import ROOT
from tools.reference import generated
from tools.surface import commands, public_objects

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
}
PUBLIC = dict(public_objects())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("error::rocprof_pipeline.ProfilerWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_examples_of_a_page_run_without_a_warning(page):
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_that_runs(name):
    text = inspect.getdoc(PUBLIC[name]) or ""
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.DocTestRunner(optionflags=flags).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_of_a_page_exist(page):
    flags = {name: {o for p in c.params for o in p.opts} for name, c in commands().items()}
    lines = re.findall(r"(?:^|`)rocprof-pipeline ([a-z][^`\n]*)", PAGES[page], re.MULTILINE)
    for line in lines:
        name, *words = shlex.split(line.partition(" -- ")[0].removesuffix("\\"), comments=True)
        assert {word for word in words if word.startswith("-")} <= flags[name], line


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]+)?\)", PAGES[page])
    assert [each for each in targets if not (ROOT / page).parent.joinpath(each).exists()] == []


def test_schemas_and_reference_pages_are_current():
    files = generated()
    stale = [path for path, text in files.items() if (ROOT / path).read_text("utf-8") != text]
    assert stale == [], "run python -m tools.reference"
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("schemas/**/*.json")} <= set(files)
