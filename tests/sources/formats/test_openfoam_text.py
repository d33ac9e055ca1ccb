"""The text of OpenFOAM's fields: macros, includes, arithmetic, dimensions and the order of tensors."""

import shutil
import tempfile

import numpy as np
import pint
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.dimensions import unit_of
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.sources.formats.test_formats_openfoam import state
from tests.support.foam_cases import VELOCITY, listed, run, write_field
from tests.support.lab import ROOT

pytestmark = pytest.mark.usefixtures("pv")
INPUTS = ROOT / "tests/inputs"
WALLS = "lid {type fixedValue; value $internalField;} walls {type noSlip;} fb {type empty;}"


@pytest.fixture
def cavity(tmp_path):
    """A solved case of 16 cells, with files to include."""
    case = shutil.copytree(INPUTS / "foam_macros/vector_macro", tmp_path / "cavity")
    for folder, speed in (("0", 1.5), ("constant", 2.5), ("system", 3.5)):
        (case / folder / "settings").write_text(f"// no header\nspeed {speed};\n")
    return case


def start_with(case, before, interior, boundary=WALLS):
    write_field(case / "0/U", "Vector", interior, boundary, VELOCITY, before)


def initial(source):
    return source.frame(source.cases[0], 0)[:, [source.channels.index(name) for name in ("U_x", "U_y")]].numpy()


@pytest.mark.parametrize(
    ("name", "speed"), [("vector_macro", 0.25), ("include_etc", 0.25), ("eval", 0.25), ("symdim", 0)]
)
def test_the_inputs_with_macros(name, speed, caplog):
    source = open_source(INPUTS / "foam_macros" / name)
    assert source.times(name) == [0, 0.01, 0.02] and (initial(source) == [speed, 0]).all()
    assert source.units.fields == {"U": "m/s", "p": "m^2/s^2"} and (source.units.length, source.units.time) == (
        "m",
        "s",
    )
    assert (initial(source.regions["lid"]) == [0.25 if name == "vector_macro" else 1, 0]).all() and not caplog.records


@pytest.mark.parametrize(
    ("before", "speed"),
    [
        ('#include "settings"', "$speed"),
        ('#include "<constant>/settings"', "${speed}"),
        ('#include "<system>/settings"', "$speed"),
        ('#include "<case>/system/settings"', "$speed"),
        ('#include "$FOAM_CASE/constant/settings"', "$speed"),
        ('speed 7; #includeIfPresent "none"\n#includeIfPresent "../system/settings"', "$speed"),
        ("speed 1; #inputMode protect\nspeed 2; #inputMode merge\n", "$speed"),
        ("a {b 1; c 2;} a {b 3;} b $a.b; c $a.c; d #eval{ $b * 10 + $c };", "$d"),
        ("speed 1; #default speed 2;", "$speed"),
        ("a {b {c 4;}}", "$:a.b.c"),
        ("a {b {c 4;}}", "${/a/b/c}"),
        ("v 1; a {v 2; b {v 3; c $..v;}}", "${a.b.c}"),
        ("a {v 6;} b {$a; w 1;}", "${b.v}"),
        ("name fast; fast 9;", "${${name}}"),
        ("a 1; b $a; a 2;", "$b"),
        ("a 1; #ifeq $a 2\nb 5;\n#else\nb 6;\n#endif\n", "$b"),
        ('angle 30; a #eval "2*sin(degToRad($angle)) + sqrt(pow(3, 2))/2 - cos(pi())";', "$a"),
        ("a -2; b #eval #{ 1/$a - -$a #};", "$b"),
    ],
)
def test_macros_agree_with_openfoam(cavity, before, speed):
    start_with(cavity, before, f"uniform ({speed} 0 0)")
    true = run(cavity, "foamDictionary", "0/U", "-entry", "internalField", "-value").split("(")[-1].split()[0]
    assert np.allclose(initial(open_source(cavity)), [float(true), 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("before", "interior", "expected"),
    [
        ("a {b 4;}", "uniform ($!a/b #eval{ ${a.b}/2 } 0)", (4, 2)),
        ("a 2; #if #eval{ $a > 3 }\nb 1;\n#elif yes\nb 2;\n#else\nb 3;\n#endif\n", "uniform ($b 0 0)", (2, 0)),
        ("v 1; a {v 2; b {v 3; c $../v;}}", "uniform ($a/b/c 0 0)", (2, 0)),
        ('a 3.5; b #calc "$a/2 + 7/2";', "uniform ($b -$a 0)", (4.75, -3.5)),
        ("a 60;", 'uniform #calc "2*vector(Foam::cos(degToRad($a)), 1.5, 0)"', (1, 3)),
        ("a (3 4 0);", "uniform #eval{ vector(mag($a), $a.y(), 0) }", (5, 4)),
        ("a 2;", "nonuniform List<vector> 16{($a 1 0)}", (2, 1)),
        ("a (2 3 0);", f"nonuniform List<vector> 16({' $a' * 16})", (2, 3)),
        ("a #codeStream { code #{ os << 1; #}; };", "uniform (1 2 0)", (1, 2)),
    ],
)
def test_forms_of_other_versions_and_of_the_compiler(cavity, before, interior, expected):
    start_with(cavity, before, interior, '".*" {type zeroGradient;}')
    assert np.allclose(initial(open_source(cavity)), expected)


@pytest.mark.parametrize(
    ("before", "interior", "cause"),
    [
        ("", "#codeStream { code #{ os << 1; #}; }", "#codeStream needs OpenFOAM"),
        ("", "uniform $none", r"\$none is not defined"),
        ('#include "lost"', "uniform $flow", "lost, which is missing"),
        ('#include "U"', "uniform $flow", "over and over"),
        ("a #eval{ 1/0 };", "uniform ($a 0 0)", "division by zero"),
        ('a #calc "time().value()";', "uniform ($a 0 0)", "not among the arithmetic"),
        ('a 5.0; b #calc "$a/2";', "uniform ($b 0 0)", "divides whole numbers"),
    ],
)
def test_what_cannot_be_expanded(cavity, before, interior, cause):
    start_with(cavity, before, interior)
    with pytest.raises(DataError, match=rf"0/U.*{cause}.*layout: \{{first_frame: 1\}}") as error:
        open_source(cavity)
    assert "cut short" not in str(error.value)
    assert open_source(cavity, Layout(first_frame=1)).times("cavity") == [0.01, 0.02]


def test_a_coded_patch_spoils_only_itself(cavity, tmp_path, monkeypatch, caplog):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    values = np.arange(48).reshape(16, 3) * [1, 1, 0]
    coded = "lid {type fixedValue; value #codeStream { code #{ f(); } #}; };} walls {type noSlip;}"
    start_with(cavity, "", listed(values, "vector"), coded)
    before, source = state(cavity), open_source(cavity)
    assert np.array_equal(initial(source), values[:, :2]) and "lid" not in caplog.text
    assert not initial(source.regions["walls"]).any()
    assert "lid goes without U" in caplog.text and "#codeStream" in caplog.text and "first_frame: 1" in caplog.text
    assert state(cavity) == before and not list(scratch.iterdir())


def test_an_included_file_is_part_of_the_fingerprint(cavity):
    before = open_source(cavity).fingerprint("cavity")
    (cavity / "0/include/ic").write_text("flow (0.125 0 0);")
    assert open_source(cavity).fingerprint("cavity") != before


def test_a_copy_of_a_field_does_not_replace_it(cavity):
    expected = open_source(cavity).frame("cavity", 2)
    for name in ("p.orig", "p_before"):
        shutil.copy(cavity / "0.01/p", cavity / "0.02" / name)
    assert np.array_equal(open_source(cavity, Layout(fields=["U", "p"])).frame("cavity", 2), expected)


@pytest.mark.parametrize(
    ("interior", "cause"),
    [
        (listed(np.ones((15, 3)), "vector"), "15 values for the 16 cells"),
        ("uniform (1 0)", "is no vector"),
        ("uniform (1 0 0", "bracket"),
        (listed(np.ones((16, 3)), "vector").replace("1.0", "one", 1), "unreadable"),
    ],
)
def test_a_whole_file_is_not_called_cut_short(cavity, interior, cause):
    start_with(cavity, "", interior, '".*" {type zeroGradient;}')
    with pytest.raises(DataError, match=f"0/U.*{cause}") as error:
        open_source(cavity)
    assert "cut short" not in str(error.value)


@pytest.mark.parametrize("name", ["0/U", "0.02/p", "constant/polyMesh/boundary"])
def test_a_file_that_is_cut_anywhere_is_never_misread(cavity, name):
    def read():
        source = open_source(cavity)
        return [each.frame("cavity", step).tolist() for each in (source, source.regions["lid"]) for step in (0, 2)]

    expected, whole = read(), (cavity / name).read_bytes()
    for length in np.random.default_rng(0).integers(len(whole), size=25):
        (cavity / name).write_bytes(whole[:length])
        try:
            outcome = read()
        except DataError as error:
            outcome = str(error)
        assert outcome == expected or name in outcome


def test_time_folders_without_fields(caplog):
    assert open_source(INPUTS / "empty_time_folders/empty").times("empty") == [0, 0.01, 0.02, 0.03, 0.04]
    assert len(caplog.records) == 1 and "4 time folders without fields" in caplog.text


def test_symmetric_tensors_have_one_order():
    source = open_source(INPUTS / "symmtensor_order/symmt")
    for region in (source, source.regions["lid"]):
        assert region.fields[0].type == "symmetric_tensor" and region.units.fields == {}
        assert all((region.frame("symmt", step).numpy() == [11, 22, 33, 12, 23, 13]).all() for step in (0, 1))


@pytest.fixture(scope="module")
def registry():
    return pint.UnitRegistry()


@given(powers=st.lists(st.integers(-3, 3), min_size=7, max_size=7))
def test_pint_reads_every_unit(registry, powers):
    symbols = " ".join(
        f"{name}^{power}" for name, power in zip(["kg", "m", "s", "K", "mol", "A", "cd"], powers, strict=True)
    )
    unit = unit_of(f"[{' '.join(map(str, powers))}]")
    assert unit == unit_of(f"[{symbols}]") and (unit is None) == (not any(powers))
    assert registry.Quantity(1, unit or "").to(symbols).magnitude == pytest.approx(1)


def test_spellings_of_dimensions():
    stated = ["[1 -1 -2 0 0]", "[N/m^2]", "[kg/(m s)]", "[]", "[0 0 -1 0 0 0 0]"]
    assert [unit_of(each) for each in stated] == ["Pa", "Pa", "kg/(m*s)", None, "1/s"]
