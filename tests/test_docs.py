"""The manual's Python runs, its commands parse, and what it names exists."""

import inspect
import re
import runpy
import shlex
import sys
from importlib import import_module
from xml.etree import ElementTree

import pytest
import torch.distributed as dist
import typer
from typer.testing import CliRunner

import pyg_setpool
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.models.pools import POOLS, make_pool
from pyg_setpool.bench.specs import parse
from pyg_setpool_cli.commands import app
from tests.bench.helpers import write_molecules, write_slides
from tests.helpers import ROOT, write_tiny_bert

OUTSIDE = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "benchmarks/README.md"]
OUTSIDE += ["benchmarks/reproductions.md"]
PAGES = {name: (ROOT / name).read_text("utf-8") for name in OUTSIDE}
PAGES |= {page.name: page.read_text("utf-8") for page in sorted(ROOT.glob("docs/**/*.md"))}
COMMANDS = typer.main.get_command(app).commands
PUBLIC = ["pyg_setpool", "pyg_setpool.transforms", "pyg_setpool.testing", "pyg_setpool.bench"]
PUBLIC += ["pyg_setpool.sklearn", "pyg_setpool.sentence_transformers"]


def blocks(page, language, heading=None):
    text = section(page, heading) if heading else PAGES[page]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def section(page, heading):
    return PAGES[page].split(f"\n## {heading}\n")[1].split("\n## ")[0]


def pages_with(language):
    marks = {"backends.md": pytest.mark.integration}
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", [pytest.param(p, marks=marks.get(p, ())) for p in pages])


def inline_code(page):
    return re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", PAGES[page]))


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("gloo's loopback interface has no fixed name")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pages_with("python")
def test_python_runs_and_has_the_shapes_it_claims(page, request, tmp_path, monkeypatch):
    code = "\n".join(blocks(page, "python"))
    if "torch.distributed" in code:
        request.getfixturevalue("one_rank")
    names = {}
    if "SentenceTransformer(path)" in code:
        names["path"] = str(write_tiny_bert(tmp_path / "bert"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # for its model card
    monkeypatch.chdir(tmp_path)
    claim = r"\1\2\3; assert list(\2.shape) == \4, \2.shape"
    exec(re.sub(r"(?m)^( *)(\w+)( = .*)  # (\[[\d, ]+\]).*$", claim, code), names)


def check_options(config, given):
    """Checks all that can be checked without the data."""
    sources, grid, seeds, *_ = parse_options(config, given)
    assert sources
    assert seeds
    for pool in {settings.pool for settings in grid}:
        if not parse(pool).is_custom:
            make_pool(pool, 8, 5)


@pages_with("toml")
def test_configs_are_valid(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "grid.toml").write_text(block)
        check_options(tmp_path / "grid.toml", {})


def check_command(name, *arguments):
    context = COMMANDS[name].make_context(name, list(arguments))
    if name == "bench":
        given = {
            key: value
            for key, value in context.params.items()
            if context.get_parameter_source(key).name == "COMMANDLINE" and key != "json"
        }
        config = given.pop("config", None)
        ours = config and "benchmarks" in str(config)  # any other stands for the reader's own
        check_options(ROOT / config if ours else None, given)


def check_script(path, arguments):
    source = (ROOT / path).read_text("utf-8")
    for flag in re.findall(r"--([\w-]+)", " ".join(arguments)):
        assert f'"--{flag}"' in source or f'"{flag}"' in source, flag


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    lines += [code for code in inline_code(page) if re.match(r"(make|python|pyg-setpool) ", code)]
    for line in lines:
        line = re.sub(r"^(\w+=\S+ )*|\s>.*", "", line)  # variables and redirection
        match shlex.split(re.sub(r".* -m pyg_setpool ", "pyg-setpool ", line), comments=True):
            case ["pyg-setpool", name]:
                assert name in (*COMMANDS, "--help", "--version")
            case ["pyg-setpool", *words]:
                check_command(*words)
            case ["python", "-m", module, *words] if module.startswith(("benchmarks.", "tests.")):
                check_script(module.replace(".", "/") + ".py", words)
            case ["python", script, *words] if script.endswith(".py"):
                check_script(script, words)
            case ["make", target, *_]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("heading", ["Molecules", "Bags"])
def test_the_guides_commands_run(heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if heading == "Molecules":
        pytest.importorskip("rdkit")
        write_molecules(tmp_path / "molecules.csv")
        (tmp_path / "new.csv").write_text("smiles\nCCO\nc1ccccc1F\n")
    else:
        write_slides(tmp_path / "cohort")
        write_slides(tmp_path / "new_slides", count=2).joinpath("cohort.csv").unlink()
    for block in blocks("graphs-and-bags.md", "bash", heading):
        _, *words = shlex.split(block.replace("\\\n", " ").partition(" > ")[0])
        shorter = ["--epochs", "1", "--hidden", "8", "--threads", "1"] * (words[0] == "bench")
        result = CliRunner().invoke(app, [*words, *shorter], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert [line.count(",") for line in result.stdout.splitlines()] == [3] * 3
    assert (tmp_path / words[-1]).read_text().startswith("name,element,weight")


def test_the_files_that_are_named_exist():
    folders = "pyg_setpool", "pyg_setpool_cli", "tests", "benchmarks", "examples", "docs"
    paths = [
        f"/{path.relative_to(ROOT).as_posix()}{'/' * path.is_dir()}"
        for folder in folders
        for path in [ROOT / folder, *(ROOT / folder).rglob("*")]
    ]
    ours = rf"({'|'.join(folders)}|ops|nn|bench)/[\w./-]*|[\w/]+\.py|[\w-]+-(paper|small)\.toml"
    named = {code for page in PAGES for code in inline_code(page) if re.fullmatch(ours, code)}
    assert "bench/models/backbones.py" in named
    assert not {name for name in named if not any(path.endswith(f"/{name}") for path in paths)}


def test_the_architecture_page_has_every_package():
    named = inline_code("architecture.md")
    packages = {f"{path.parent.name}/" for path in ROOT.glob("pyg_setpool/*/**/__init__.py")}
    assert not {name for name in packages if not any(name in code for code in named)}


@pytest.mark.parametrize("command", [name for name in COMMANDS if COMMANDS[name].params])
def test_the_rendered_page_describes_every_flag(command):
    markdown = pytest.importorskip("markdown", reason="it comes with the [dev] extra")
    hook = runpy.run_path(ROOT / "docs/scripts/flags.py")["on_page_markdown"]
    page = markdown.markdown(hook(PAGES["command-line.md"]), extensions=["tables"])
    tables = page.split(f"<h3>{command}</h3>")[1].split("<h2>")[0].split("<h3>")[0]
    described = {}
    for names, _, meaning in ElementTree.fromstring(f"<p>{tables}</p>").iterfind(".//tbody/tr"):
        described |= {name.text.lower(): "".join(meaning.itertext()) for name in names}
    expected = {
        flag: option.help
        for option in COMMANDS[command].params
        for flag in [*option.opts, *option.secondary_opts]
    }
    assert described.keys() == expected.keys()
    for flag, text in expected.items():  # quoted examples become code
        assert described[flag].replace("'", "") == text.replace("'", "")


def test_every_pool_is_described():
    assert not POOLS.keys() - pyg_setpool.nn.POOLS.keys() - set(inline_code("command-line.md"))


def public_objects():
    return {
        f"{name}.{key}": value
        for name in PUBLIC
        for key in import_module(name).__all__
        if not inspect.ismodule(value := getattr(import_module(name), key))
    }


@pytest.fixture(scope="module")
def pools_hook():
    pytest.importorskip("mkdocs", reason="it comes with the [dev] extra")
    return runpy.run_path(ROOT / "docs/scripts/pools.py")


def test_the_api_page_has_exactly_the_public_names(pools_hook):
    page = pools_hook["on_page_markdown"](PAGES["api.md"])
    assert sorted(re.findall(r"(?m)^::: (\S+)", page)) == sorted(public_objects())


@pytest.mark.parametrize("name", public_objects())
def test_docstrings_are_there_and_hold_no_rest_markup(name):
    """The API page leaves out whatever has no docstring, and shows reST as it is typed."""
    value = public_objects()[name]
    ours = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("pyg_setpool")]
    methods = {
        key
        for c in ours
        for key, member in vars(c).items()
        if inspect.isroutine(member)
        and not key.startswith("_")
        and not member.__module__.startswith("sklearn.")  # it adds some, which the page omits
    } - {"forward", "reset_parameters", "train", "extra_repr"}
    texts = {name: value.__doc__} | {key: inspect.getdoc(getattr(value, key)) for key in methods}
    for key, text in texts.items():
        assert text, key
        assert not re.search(r":\w+:`|^\s*\.\. \w+::", text, re.MULTILINE), key


@pytest.mark.parametrize("page", OUTSIDE)
def test_links_lead_to_files_and_headings(page):
    """MkDocs checks those of the other pages."""
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page])
    assert links
    for path, anchor in links:
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", pyg_setpool.nn.POOLS)
def test_a_pool_has_a_section_with_a_picture_a_formula_a_paper_and_code(name, pools_hook):
    assert name in pools_hook["pool_sections"](), f"Add a section for {name} to docs/pools/"
    pool = pools_hook["pool_sections"]()[name]
    page, heading, anchor = pool["path"].removeprefix("pools/"), pool["label"], pool["anchor"]
    assert f" = {pyg_setpool.nn.POOLS[name].__name__}(" in blocks(page, "python", heading)[0]
    assert f"](../images/{anchor}.png)" in section(page, heading)
    assert "\n$$\n" in section(page, heading)
    assert "](https://" in section(page, heading)
    assert f"](pools/{page}#{anchor})" in pools_hook["on_page_markdown"](PAGES["index.md"])


def test_the_first_model_learns():
    names = {}
    exec("\n".join(blocks("index.md", "python")), names)
    assert names["accuracy"] > 0.9


def test_formulas_become_mathml():
    markdown = pytest.importorskip("markdown", reason="it comes with the [dev] extra")
    hook = runpy.run_path(ROOT / "docs/scripts/formulas.py")["on_page_content"]
    settings = {"pymdownx.arithmatex": {"generic": True}}
    text = "For $a < b$, not `$x$`:\n\n$$\n\\frac{1}{n}\n$$\n"
    page = hook(markdown.markdown(text, extensions=list(settings), extension_configs=settings))
    inline, block = ElementTree.fromstring(f"<body>{page}</body>").iterfind(".//{*}math")
    assert (inline.get("display"), "".join(inline.itertext())) == ("inline", "a<b")
    assert (block.get("display"), "".join(block.find(".//{*}mfrac").itertext())) == ("block", "1n")
    assert "<code>$x$</code>" in page


@pytest.mark.slow
def test_the_script_draws_the_pools_pictures(tmp_path, pools_hook):
    runpy.run_path(ROOT / "docs/scripts/pictures.py")["main"](["--out", str(tmp_path)])
    anchors = {pool["anchor"] for pool in pools_hook["pool_sections"]().values()}
    assert {path.stem for path in tmp_path.iterdir()} == anchors | {"same-mean"}


def test_the_version_is_the_same_everywhere():
    assert f"\nversion: {pyg_setpool.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.findall(r"(?m)^## (\S+)", PAGES["CHANGELOG.md"])[0] == pyg_setpool.__version__
