import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyform.config.document import load_document
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import ConfigError


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(folder, text, *overrides, **options):
    file = folder / "run.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_document(file, overrides, **options)


def resolve(folder, text, *overrides, **options):
    document = load(folder, text, *overrides, **options)
    assert document.problems == ()
    return document.plain()


def complaint(folder, text, *overrides):
    try:
        document = load(folder, text, *overrides)
    except ConfigError as error:
        return str(error)
    return "\n".join(map(str, document.locate(document.problems)))


def template(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def test_upt_run_files_resolve_as_they_do_in_upt(shared):
    golden = json.loads((shared / "upt/golden/resolved_yamls.json").read_text())
    assert len(golden) == 29
    for name, expected in golden.items():
        assert load_document(shared / "upt/configs/yamls" / name.removeprefix("yamls/")).plain() == expected, name


def test_our_templates_serve_the_transient_upt_run_files(shared, tmp_path):
    for file in (shared / "upt/configs/yamls/sim10k/upt").iterdir():
        assert resolve(tmp_path, file.read_text()) == load_document(file).plain()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1e-4", 1e-4),
        ("a: 1.0e4", 1e4),
        ("a: '1e-4'", "1e-4"),
        ("a: .inf", math.inf),
        ("a: None", None),
        ("a: ''", ""),
        ("a: 12:00:00", "12:00:00"),
        ("a: 010", "010"),
        ("vars: {b: [1, {c: 2}]}\na: ${vars.b[1].c}", 2),
        ("vars: {b: 2}\na: x${vars.b}y", "x2y"),
        ("vars: {b: -2}\na: ${eval:${vars.b}**2}", 4),
        ("vars:\n  b: ${eval:1+1}\na: ${eval:${vars.b}*3}", 6),
        ("vars: {m: {k: '007'}}\na: ${select:k:${vars.m}}", "007"),
        ("a: \\${SLURM_JOB_ID}", "${SLURM_JOB_ID}"),
        ("a: [{if: false, x: 1}, {if: false, x: 2}, {if: true, x: 3}]", [{"x": 3}]),
        ("vars: {t: {x: [1, 2, 3], y: 1}}\na: {template: '${vars.t}', x: [9]}", {"x": [9], "y": 1}),
        ("b: &b {x: 1}\na: {<<: *b, y: 2}", {"x": 1, "y": 2}),
    ],
)
def test_values(tmp_path, text, expected):
    assert resolve(tmp_path, text)["a"] == expected


CLEAN = "name: Düse\nvars:\n  lr: 1e-4\nlr: ${vars.lr}\nlist:\n  - 1\n  - ''\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert resolve(tmp_path, saved) == {"name": "Düse", "lr": 1e-4, "list": [1, ""]}


def test_overrides(tmp_path):
    text = "vars: {n: 1}\na: ${vars.n}\nl: [1, 2, 3]\nm: [{k: 1}, {k: 2}]"
    found = resolve(tmp_path, text, "vars.n=2e-3", "l=[9]", "m[1].k=none", "m.0.k=", "new.key=x=y")
    assert found == {"a": 2e-3, "l": [9], "m": [{"k": ""}, {"k": None}], "new": {"key": "x=y"}}


def test_the_nearest_template_wins(tmp_path):
    text = "a: ${select:dim64:${yaml:models/dim}}"
    assert resolve(tmp_path, text) == {"a": {"dim": 64}}
    template(tmp_path, "templates/models/dim.yml", "dim64: mine")
    assert resolve(tmp_path, text) == {"a": "mine"}
    template(tmp_path, "zztemplates/models/dim.yaml", "dim64: upt")
    assert resolve(tmp_path, text) == {"a": "upt"}
    template(tmp_path, "other/models/dim.yaml", "dim64: flag")
    assert resolve(tmp_path, text, template_path=tmp_path / "other") == {"a": "flag"}


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("a: 1\nb: 2\na: 3", [], "run.yaml:3"),
        ("a: ${b}\nb: ${a}", [], "cycle"),
        ("a: x${a}", [], "cycle"),
        ("vars: {lr: 1}\na: ${vars.lrr}", [], "Did you mean 'lr'?"),
        ("vars: {lr: 1}\na: ${vars.lr}", ["vars.lrr=2"], "Did you mean 'lr'?"),
        ("a:\n  b: ???", [], "run.yaml:2: a.b: has no value"),
        ("a:\n\tb: 1", [], "run.yaml:2"),
        ("a: ${yaml:models/dimm}", [], "Did you mean 'models/dim'?"),
        ("a: {template: '${yaml:schedules/wupcos_epoch}', template.vars.end_epoc: 1}", [], "'end_epoch'?"),
        ("a: ${eval:1/0}", [], "run.yaml:1: a:"),
        ("a: !!python/object/apply:os.getcwd []", [], "run.yaml:1"),
        ("l: [1]", ["l[4]=1"], "no item 4"),
        ("a:\xa01\nb: 2", [], "Line 1 has a no-break space"),
        ("```yaml\na: 1\n```", [], "Remove the lines of backticks"),
        ("", [], "is empty"),
    ],
)
def test_mistakes_are_located(tmp_path, text, overrides, expected):
    assert expected in complaint(tmp_path, text, *overrides)


@pytest.mark.parametrize("included", [False, True])
def test_eval_runs_no_code(tmp_path, included):
    text = "a: ${eval:open('touched', 'w')}"
    if included:
        template(tmp_path, "templates/t.yaml", text)
        text = "a: ${yaml:t}"
    assert "arithmetic" in complaint(tmp_path, text)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
        "a0: [x, x]\n" + "".join(f"a{i + 1}: ['${{a{i}}}', '${{a{i}}}']\n" for i in range(60)),
        "a0: xx\n" + "".join(f"a{i + 1}: ${{a{i}}}${{a{i}}}\n" for i in range(60)),
        "a: " + "[" * 5000 + "]" * 5000,
        "a: 1\n#" + "x" * 600_000,
        "a: ${eval:9**9**9}",
    ],
    ids=["aliases", "references", "text", "nesting", "size", "power"],
)
def test_limits(tmp_path, text):
    message = complaint(tmp_path, text)
    assert "limit" in message or "too large" in message


_TEXT = st.text("ab1e-.:$ {}#'\"\n", max_size=8) | st.sampled_from(["1e5", "no", "010", "${x}", "1_0", "null", "12:30"])
_SCALARS = st.integers() | st.floats(allow_nan=False) | st.booleans() | _TEXT
_TREES = st.recursive(
    _SCALARS, lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"p": inner, "q": inner})
)


@given(value=_TREES)
def test_a_resolved_file_resolves_to_itself(tmp_path_factory, value):
    assert resolve(tmp_path_factory.getbasetemp(), dump_yaml({"a": value})) == {"a": value}
