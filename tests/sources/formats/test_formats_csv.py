import pytest

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.sources.formats.test_formats_arrays import read_all

PLAIN = "x,y,p\n0,0.5,1234.5\n1,0.25,-0.002\n"


def table(folder, text, layout=None, encoding="utf-8"):
    (folder / "a.csv").write_bytes(text.encode(encoding))
    return read_all(folder, layout)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8-sig"),
        (PLAIN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("Strömung bei x = 3;;\n;;\nx [µm];y [µm];p (Pa)\n0;0,5;1.234,5\n1;0,25;-2,0E-03\n;;\n", "cp1252"),
        ('sep=,\nx,y,p\nm,m,Pa\n0,"0,5","1234,5"\n\n1,"0,25","-0,002"', "utf-8"),
        ('x,y,p,\n0,0.5,"1,234.5",\n1,0.25,\u22120.002,\n', "utf-8"),
        ("# Re 100\n#  x   y   p\n  0  0.5  1.2345D+03\n  1  .25  -2e-3\n# end\n", "utf-8"),
        ("nodenumber, x-coordinate, y-coordinate,  p\n1, 0, 0.5, 1234.5\n2, 1, 0.25, -0.002\n", "utf-8"),
        ("[Name]\nPlane 1\n\n[Data]\nX [ m ], Y [ m ], Z [ m ], p [ Pa ]\n0,.5,3,1234.5\n1,.25,3,-.002\n", "utf-8"),
        ("```\np \uff08Pa\uff09,y,% x\n1234.5,0.5,0\n-0.002,0.25,1\n```\n", "utf-8"),
        (",p,y,x\n0,1234.5,0.5,0\n1,-0.002,0.25,1\n", "utf-8"),
    ],
)
def test_the_ways_of_writing_one_table(tmp_path, text, encoding):
    source = table(tmp_path, text, encoding=encoding)
    assert source.channels == ("p",) and source.frame("a", 0).tolist() == [[1234.5], [-0.002]]
    assert source.positions("a").tolist() == [[0, 0.5], [1, 0.25]] and source.times("a") is None


def test_paraviews_headers(tmp_path):
    source = table(tmp_path, '"U:0","U:1","U:2","T","Points:0","Points:1","Points:2"\n1,2,0,5,0,1,0\n3,4,0,6,2,3,0\n')
    assert source.channels == ("U_x", "U_y", "T") and source.frame("a", 0).tolist() == [[1, 2, 5], [3, 4, 6]]
    assert source.positions("a").tolist() == [[0, 1], [2, 3]]


def test_a_time_column(tmp_path):
    source = table(tmp_path, "Time,x,u\n0.5,0,3\n0,0,1\n0.5,1,4\n0,1,2\n")
    assert source.times("a") == [0, 0.5] and source.frame("a", 1).tolist() == [[3], [4]] and source.grid("a") == (2,)


def test_a_folder_of_frames(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for step in range(8, 13):
        (folder / f"v2_flow.{step}.csv").write_text(f"x,u\n0,{step}\n1,0\n")
    for source in (open_source(tmp_path), open_source(folder, Layout(series=True))):
        assert [source.frame("run", step)[0, 0] for step in range(source.num_frames("run"))] == [8, 9, 10, 11, 12]
    assert len(open_source(folder).cases) == 5
    (folder / "v2_flow.10.csv").unlink()
    with pytest.raises(DataError, match="number 10 is missing"):
        open_source(tmp_path)
    (folder / "probes.csv").write_text(PLAIN)
    with pytest.raises(DataError, match=r"not frames of one series.*layout\.files"):
        open_source(tmp_path)
    assert open_source(tmp_path, Layout(files="v2*", first_frame=2)).num_frames("run") == 2


def test_other_names(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("r|h|u|w|Re|zone|k\n0|1|2|3|50|in|0\n4|5|6|7|50|out|0\n")
    layout = Layout(format="csv", files="*.txt", positions=["r", "h"], fields={"V": ["u", "w"]}, parameters=["Re"])
    source = read_all(tmp_path, layout)
    assert source.vectors == {"V": ("V_x", "V_y")} and source.frame("a", 0).tolist() == [[2, 3], [6, 7]]
    assert source.parameters("a") == {"Re": 50} and len(caplog.messages) == 2
    assert "skipping zone" in caplog.text and "skipping k" in caplog.text


def test_only_positions(tmp_path):
    assert table(tmp_path, "x,y\n0,1\n2,3\n").channels == ()


def test_a_doubtful_comma_is_not_guessed(tmp_path):
    text = "x;p\n0;1,234\n1;7\n"
    with pytest.raises(DataError, match=r"line 2: p is '1,234'.*decimal: comma"):
        table(tmp_path, text)
    assert table(tmp_path, text, Layout(decimal="comma")).frame("a", 0)[0, 0] == 1.234
    assert table(tmp_path, text, Layout(decimal="point")).frame("a", 0)[0, 0] == 1234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        ("1,2,3\n4,5,6\n", "layout.positions"),
        (PLAIN + "2,0.", "line 4 has 2 values.*cut short"),
        (PLAIN + "2,0,5,1\n", "line 4 has 4 values"),
        (PLAIN + "2,,1\n", "line 4: y is empty"),
        (PLAIN + "2,1,#DIV/0!\n", "line 4: p is '#DIV/0!'"),
        ("x,y,p\n,,Pa\n0,1,2\n1,0,n/a\n", "line 4: p is 'n/a'"),
        ("x;p\n0,5;1\n1.5;2\n", "line 3: x is '1.5'"),
        ("x,p,p\n0,1,2\n", "two columns called p"),
        ("t,x,p\n0,0,1\n0,1,1\n1,0,1\n", "t = 1 has 1 point"),
        ("t,x,p\n0,0,1\n0,1,1\n1,0,1\n1,2,1\n", "t = 1 has other positions.*mesh that moves"),
    ],
)
def test_bad_tables_name_the_line(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"a\.csv.*{message}"):
        table(tmp_path, text)
