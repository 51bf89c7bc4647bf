"""The examples of segment reductions: whole runs, and their readers on untidy and bad files."""

import runpy

import numpy as np
import pytest

from ..support.processes import ROOT, finish, start

pytest.importorskip("matplotlib")
pytest.importorskip("pandas")
pytest.importorskip("scipy")

PAGERANK, MESH = ROOT / "examples/pagerank.py", ROOT / "examples/mesh_smoothing.py"
pagerank, mesh = runpy.run_path(str(PAGERANK)), runpy.run_path(str(MESH))
climatology = runpy.run_path(str(ROOT / "examples/climatology.py"))
SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "input").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "input"

    return write


def test_pagerank_runs_without_a_file(tmp_path):
    assert "agree with SciPy" in finish(start(PAGERANK, "--plot", tmp_path / "plot.png"))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_smoothing_runs_without_a_file_and_undoes_noise(tmp_path):
    lines = finish(start(MESH, "--plot", tmp_path / "plot.png")).splitlines()
    noisy, smoothed = [float(line.split()[3]) for line in lines[1:3]]
    assert smoothed < noisy / 2
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("example", [PAGERANK, MESH], ids=["pagerank", "mesh"])
def test_a_missing_file_is_one_line(tmp_path, example):
    message = finish(start(example, tmp_path / "absent"), status=1)
    assert message.endswith("absent: cannot read it: No such file or directory")


def test_ranks_solve_the_pagerank_equations():
    # Node 2 has no way out, so it links to every node.
    links = np.array([[0, 1, 1 / 3], [1 / 3, 0, 1 / 3], [2 / 3, 0, 1 / 3]])
    expected = np.linalg.solve(np.eye(3) - 0.85 * links, np.full(3, 0.15 / 3))
    ranks, _ = pagerank["pagerank"](np.array([[0, 1], [0, 2], [0, 2], [1, 0]]), 3)
    np.testing.assert_allclose(ranks, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("text", "columns", "header"),
    [
        ("a,b\nb,c\n", None, None),
        ("a,b\n  \n\uff42,c\n", None, None),
        ("# a comment, with commas\na b\n\nb c", None, None),
        ('\ufeff"Target";"Source"\r\n b ; a\r\n;\r\nc;b\r\n', None, None),
        ("2B,410,a,1,b,2,,0,CR2\n2B,410,b,2,c,3,,0,CR2\n", None, None),
        ("n\tciting\tcited\n1\ta\tb\n2\tb\tc\n", ["citing", "Cited"], None),
        ("\t\t\na\tb\t\n\n\t\t\nb\tc\t\n", None, None),
        ("b|0|a\nc|0|b\n", ["3", "1"], None),
        ("citing,cited\na,b\nb,c\n", None, True),
    ],
)
def test_edge_lists(file, text, columns, header):
    names, edges = pagerank["read_edges"](file(text), columns, header)
    assert (names, edges.tolist()) == (["a", "b", "c"], [[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("", None, "not a table"),
        ("source,target\n", None, "no edges"),
        ("a,b\nb,\n", None, "line 2 needs a node"),
        (",b\nb,c\n", None, "line 1 needs a node"),
        ("My graph;\na;b\nb;c\n", None, "line 1 needs a node"),
        ("a,b,c\n", None, "--columns"),
        ("a,b\n", ["a", "z"], "no column 'z'"),
        ("a,b\n", ["1", "3"], "columns 1 and 3"),
        ("citing,cited\na,b\n", None, "--header or --no-header"),
        ('a,b\n"b,c\n', None, "unexpected end of data"),
        (b"\xff\xfe", None, "UTF-8"),
    ],
)
def test_bad_edge_lists(file, text, columns, message):
    with pytest.raises(ValueError, match=message):
        pagerank["read_edges"](file(text), columns, None)


@pytest.mark.parametrize(
    "face", ["f 1 2 3 4", "vt 0 0\nf 1/1 2/1/1 3//1 4 # a quad", "f -4 -3 \\\r\n -2 -1"]
)
def test_obj_faces(file, face):
    vertices, triangles = mesh["read_obj"](file(SQUARE + face))
    assert triangles.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert mesh["vertex_normals"](vertices, triangles).tolist() == [[0, 0, 1]] * 4


def test_smoothing_leaves_a_vertex_with_no_neighbours_where_it_is(file):
    vertices, triangles = mesh["read_obj"](file(SQUARE + "v 5 6 7\nf 1 2 3 4"))
    smoothed = mesh["smooth"](vertices, mesh["edges_of"](triangles), 1)
    assert smoothed[4].tolist() == [5, 6, 7]
    assert (smoothed[:4, :2] != vertices[:4, :2]).all()


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("", "no faces"),
        ("f 1 2", "line 5 needs three or more"),
        ("f 0 1 2", "line 5 names a vertex outside 1 to 4"),
        ("f 1 2 5", "outside 1 to 4"),
        ("v 1,5 0 0", "line 5 needs three finite"),
        ("v nan 0 0", "line 5 needs three finite"),
    ],
)
def test_bad_obj_files(file, tail, message):
    with pytest.raises(ValueError, match=message):
        mesh["read_obj"](file(SQUARE + tail))


def test_the_climatology_runs_without_a_file(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["climatology.py"])
    climatology["main"]()
    lines = capsys.readouterr().out.splitlines()
    assert lines[8].split() == ["Jul", "0", "NaN", "NaN", "NaN", "NaN"]
    assert lines[-1] == "Every statistic agrees with pandas."


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
@pytest.mark.parametrize("empty_row", ["", "\n", ",,\n"])
def test_a_climatology_leaves_out_gaps_and_empty_rows(file, separator, empty_row):
    rows = ["date,a,San Jose\n", "2001-02-03,1,\n", "2000-01-01,5,6\n", "2000-02-01,3,NA\n"]
    text = empty_row.join(["", *rows, ""]).replace(",", separator)
    found = climatology["climatology"](climatology["read_readings"](file(text)))
    assert found["count"][:3].tolist() == [[1, 1], [2, 0], [0, 0]]
    np.testing.assert_array_equal(found["mean"][:2], [[5, 6], [2, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "delimiter"),
        ("date,a\n2000-01-01,\n,1\n", "needs a date"),
        ("date,a\n", "needs a date"),
        ("date,a\n2000-01-01,warm\n", "warm"),
        ("date;a\n2000-01-01;1,5\n", "1,5"),
        ("date,a\n2000-01-01,1,5\n", "line 2"),
        ("date,a\n01/02/2000,1\n", "01/02/2000"),
    ],
)
def test_bad_readings(monkeypatch, file, text, message):
    monkeypatch.setattr("sys.argv", ["climatology.py", str(file(text))])
    with pytest.raises(SystemExit, match=message):
        climatology["main"]()
