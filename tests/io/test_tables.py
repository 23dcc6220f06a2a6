"""Text, NPY, sweeps, PCD and E57, and the names and ranges that all formats share."""

import json
import sys

import numpy as np
import pye57
import pytest
import trimesh

import pcgraph
from pcgraph import InputError, PointCloud
from pcgraph.io.formats import point_files
from pcgraph.io.units import finite_points

XYZ = [[1000.5, -2.25, 3], [1234567.125, 5, 6.5], [7, 8e-5, 9]]
CSV = "x,y,z,intensity,label\n1000.5,-2.25,3,10,2\n1234567.125,5,6.5,20,6\n7,8e-5,9,30,2\n"


def _read(tmp_path, text, name="points.txt", **options):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return pcgraph.read(tmp_path / name, **options)


def _cells(change, separator=","):
    return "\n".join(separator.join(change(line.split(","))) for line in CSV.splitlines())


SPELLINGS = {
    "clean": CSV,
    **{
        f"separator {mark!r}": CSV.replace(",", mark)
        for mark in (" ", "\t", ";", "|", " , ", "   ", "\t\t")
    },
    **{f"decimal commas, {m!r}": CSV.replace(",", m).replace(".", ",") for m in ";\t "},
    "quoted decimal commas": _cells(lambda row: [f'"{cell.replace(".", ",")}"' for cell in row]),
    "thousands": CSV.replace(",", ";").replace("1000.5", "1,000.5").replace("1234567", "1,234,567"),
    "upper case and units": CSV.replace("x,y,z,intensity,label", "X (m),Y [m],Z,INTENSITY,Class"),
    "CloudCompare": "//" + CSV.replace("label", "Scalar_Classification").replace(",", " "),
    "surveyor": CSV.replace("x,y,z", "Easting,Northing,Elevation"),
    "ArcGIS": CSV.replace("x,y,z", "POINT_X,POINT_Y,POINT_Z"),
    "reversed": _cells(lambda row: row[::-1]),
    "title and blank rows": "Survey of 2 May, site 3\n,,,,\n\n" + CSV.replace("\n", "\n\n,,,,\n"),
    "count line": "3\n" + CSV,
    "units row": CSV.replace("label\n", "label\nm,m,m,,\n"),
    "Windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "trailing separator": CSV.replace("\n", ",\n"),
    "comments and a repeated header": "# made by hand\n"
    + CSV.replace("\n7", "\n# more\nx,y,z,intensity,label\n7"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_as_people_save_it(tmp_path, spelling):
    cloud = _read(tmp_path, SPELLINGS[spelling])
    assert cloud.xyz.tolist() == XYZ
    assert {n: v.tolist() for n, v in cloud.fields.items()} == {
        "intensity": [10, 20, 30],
        "classification": [2, 6, 2],
    }


def test_a_cell_with_a_line_break_is_copied_whole(tmp_path):
    cloud = _read(tmp_path, 'x,y,z,note\n1.5,2,3,a\n4.5,5,6,"b, c\nd, e, f, g"\n', "in.csv")
    pcgraph.write(tmp_path / "out.csv", cloud)
    assert pcgraph.read(tmp_path / "out.csv").fields["note"].tolist() == ["a", "b, c\nd, e, f, g"]


def test_a_long_table_keeps_whole_numbers_of_64_bits(tmp_path):
    ids = [2**53 + 1] * 300_000 + [2**63 + 1]
    cloud = _read(tmp_path, "x,y,z,id\n" + "".join(f"1.5,2,3,{number}\n" for number in ids))
    assert cloud.fields["id"].tolist() == ids


_ENDINGS = "", "\n\n", "# the end\n", "1,2\n", "1,2,3,4,5,6\n", "1,2,,4,5\n", "1,2,3,a,5\n"


@pytest.mark.parametrize(
    ("spelling", "ending"), [*((s, "") for s in SPELLINGS), *(("clean", e) for e in _ENDINGS)]
)
def test_a_long_table_reads_as_a_short_one_does(tmp_path, monkeypatch, spelling, ending):
    lines = SPELLINGS[spelling].rstrip().split("\n")
    last = next(line for line in reversed(lines) if "30" in line)
    text = "\n".join([*lines, *[last] * 2_000, ending]).replace("3\nx", "2003\nx")

    def outcome(head):
        monkeypatch.setattr("pcgraph.io.text._HEAD", head)
        try:
            cloud = _read(tmp_path, text)
        except InputError as error:
            return str(error)
        pcgraph.write(tmp_path / "copy.txt", cloud)
        fields = {name: (values.dtype, values.tobytes()) for name, values in cloud.fields.items()}
        return cloud.xyz.tobytes(), fields, (tmp_path / "copy.txt").read_bytes()

    assert outcome(25_000) == outcome(len(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 5.5 6 7\n2 3 4 5\n3 9 9 9\n", "looks like an id.*--columns"),
        ("a,b,z,label\n1,2,3,4\n", "--columns"),
        ("Lat,Lon,Depth\n1,2,3\n", "--columns"),
        (CSV[:-6], "does not have 5 columns.*cut short"),
        ("5\n" + CSV, "claims 5 points and has 3"),
        (CSV.replace("6.5", "six"), "holds 'six', which is not a number"),
        ("1,5;2.5;3\n", "mixes decimal points and commas"),
        ("hello\n", "no row has three numbers"),
    ],
)
def test_text_that_cannot_be_read_says_why(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"points\.txt.*{message}"):
        _read(tmp_path, text)


@pytest.mark.parametrize("gap", ["", "n/a", "NaN", "#DIV/0!"])
def test_a_point_that_lacks_a_value_keeps_its_place(tmp_path, gap):
    assert _read(tmp_path, f"x,y,z\n{gap},2,3\n4,5,6\n{gap},8,9\n").finite().tolist() == [
        False,
        True,
        False,
    ]


def test_text_ply_as_editors_leave_it(tmp_path):
    header = [
        "ply",
        "format ascii 1.0",
        "element vertex 1",
        *(f"property float {a}" for a in "XYZ"),
    ]
    text = " \r\n".join(header) + "\nend_header\n\n1 2 3"
    assert _read(tmp_path, text, "edited.ply").xyz.tolist() == [[1, 2, 3]]


def test_columns_without_a_header(tmp_path):
    assert _read(tmp_path, "1 5 6 7\n2 3 4 5\n3 9 9 9\n", columns="_,y,x,z").xyz[0].tolist() == [
        6,
        5,
        7,
    ]
    cases = {"255 0 9": ["red", "green", "blue"], "0 -1 0": ["nx", "ny", "nz"], "0.5": ["column_4"]}
    for extra, names in cases.items():
        assert list(_read(tmp_path, f"1.5 2 3 {extra}\n").fields) == names
    scans = _read(tmp_path, "1\n1.5 2 3 -2048 1 2 3\n1\n4 5 6 2047 1 2 3\n", "scans.pts")
    assert scans.fields["intensity"].tolist() == [0, 65535] and "red" in scans.fields
    assert _read(tmp_path, "lat,lon,alt\n50,4,1\n").crs == "EPSG:4326"


@pytest.mark.parametrize("ending", [".laz", ".ply", ".pcd", ".xyz", ".pts", ".csv", ".txt"])
@pytest.mark.parametrize("count", [0, 1, 9])
def test_one_name_and_range_in_every_format(tmp_path, ending, count):
    numbers = np.arange(count)
    fields = {
        name: (257 * (numbers + 40 * n)).astype(np.uint16)
        for n, name in enumerate(["red", "green", "blue"])
    }
    fields |= {"intensity": numbers.astype(np.uint16), "classification": numbers.astype(np.uint8)}
    fields |= {name: np.sin(numbers + n) for n, name in enumerate(["nx", "ny", "nz"])}
    xyz = np.c_[numbers + 654_321.25, 2 * numbers, numbers / 8]
    pcgraph.write(tmp_path / f"cloud{ending}", PointCloud(xyz, fields))
    again = pcgraph.read(tmp_path / f"cloud{ending}")
    np.testing.assert_allclose(again.xyz, xyz, rtol=0, atol=1e-8)
    assert all(np.array_equal(again.fields[name], values) for name, values in fields.items())


def test_the_same_format_gets_its_own_names_and_values_back(tmp_path):
    cloud = _read(tmp_path, "x;y;z;Label;I;note\n1,5;2;3;4;0,25;007\nnan;2;3;5;1;NA\n", "in.csv")
    assert cloud.field("label").tolist() == [4, 5] and cloud.fields["intensity"].tolist() == [
        16384,
        65535,
    ]
    pcgraph.write(tmp_path / "out.csv", cloud.with_fields(classification=np.array([7, 0])))
    expected = "x;y;z;Label;I;note 1,5;2;3;7;0,25;007 nan;2;3;0;1;NA"
    assert (tmp_path / "out.csv").read_text().split() == expected.split()


def test_npy(tmp_path):
    np.save(tmp_path / "plain.npy", XYZ)
    np.save(
        tmp_path / "named.npy",
        np.rec.fromarrays([*np.transpose(XYZ), [1, 2, 3]], names="X,Y,Z,label"),
    )
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    assert pcgraph.read(tmp_path / "plain.npy").xyz.tolist() == XYZ
    assert pcgraph.read(tmp_path / "named.npy").labels().tolist() == [1, 2, 3]
    with pytest.raises(InputError, match=r"pickled\.npy"):
        pcgraph.read(tmp_path / "pickled.npy")


def test_sweeps_find_their_labels(tmp_path):
    for folder in ("velodyne", "labels", "samples/LIDAR_TOP", "v1.0-mini"):
        (tmp_path / folder).mkdir(parents=True)
    np.full((5, 4), 0.5, "<f4").tofile(tmp_path / "velodyne/0.bin")
    np.full(5, 7 << 16 | 40, "<u4").tofile(tmp_path / "labels/0.label")
    kitti = pcgraph.read(tmp_path / "velodyne/0.bin")
    assert {n: v[0] for n, v in kitti.fields.items()} == {
        "intensity": 32768,
        "classification": 40,
        "instance": 7,
    }
    np.ones((4, 5), "<f4").tofile(tmp_path / "samples/LIDAR_TOP/a.pcd.bin")
    np.arange(4, dtype="u1").tofile(tmp_path / "t_lidarseg.bin")
    tables = {"lidarseg": {"sample_data_token": "t", "filename": "t_lidarseg.bin"}}
    tables["sample_data"] = {"token": "t", "filename": "samples/LIDAR_TOP/a.pcd.bin"}
    for name, row in tables.items():
        (tmp_path / f"v1.0-mini/{name}.json").write_text(json.dumps([row]))
    assert pcgraph.read(tmp_path / "samples/LIDAR_TOP/a.pcd.bin").labels().tolist() == [0, 1, 2, 3]
    (tmp_path / "labels/0.label").write_bytes(bytes(8))
    with pytest.raises(InputError, match=r"5 points, but .*0\.label has 2 labels"):
        pcgraph.read(tmp_path / "velodyne/0.bin")


def test_e57_applies_each_scans_pose(tmp_path):
    points = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], np.eye(3), strict=True))
    with pye57.E57(str(tmp_path / "scans.e57"), "w") as file:
        file.write_scan_raw(points)
        quarter_turn = np.array([1, 0, 0, 1]) / 2**0.5
        file.write_scan_raw(points, rotation=quarter_turn, translation=np.array([10.0, 0, 0]))
    cloud = pcgraph.read(tmp_path / "scans.e57")
    np.testing.assert_allclose(
        cloud.xyz, [*np.eye(3), [10, 1, 0], [9, 0, 0], [10, 0, 1]], atol=1e-6
    )
    assert cloud.fields["scan"].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("ending", [".las", ".laz", ".ply", ".pcd"])
def test_a_header_that_claims_too_much_is_refused(tmp_path, ending):
    path = tmp_path / f"boast{ending}"
    pcgraph.write(path, PointCloud(np.zeros((777, 3))))
    true, claimed = (
        (b"777", b"77700000000")
        if ending[1] == "p"
        else (n.to_bytes(8, "little") for n in (777, 10**8))
    )
    path.write_bytes(path.read_bytes().replace(true, claimed))
    with pytest.raises(InputError, match=rf"boast\{ending}.*header claims"):
        pcgraph.read(path)


def test_a_folder_lists_tables_of_points_and_not_notes(tmp_path):
    for name, text in {
        "a.csv": CSV,
        "README.txt": "Three scans.\n",
        "names.csv": "file,class\na,1\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert point_files(tmp_path) == [tmp_path / "a.csv"]


def test_a_copy_keeps_names_and_bytes_and_new_text_stays_text(tmp_path):
    content = "N;E;Z (m);强度;颜色;day\n1,5;2;3;m²;b;12.03.2021\n".encode() + b"1;2;3;\xe9;b;x\n"
    (tmp_path / "in.csv").write_bytes(content)
    cloud = pcgraph.read(tmp_path / "in.csv")
    assert cloud.xyz[0].tolist() == [2, 1.5, 3]
    pcgraph.write(tmp_path / "out.csv", cloud.with_fields(**{"=a": np.array(["=b", "c"])}))
    lines = zip(content.splitlines(), [b";'=a", b";'=b", b";c"], strict=True)
    assert (tmp_path / "out.csv").read_bytes().splitlines() == [old + new for old, new in lines]
    numbers = PointCloud(np.zeros((1, 3)), {"强度": [1], "颜色": [2], "a b": [3], "a-b": [4]})
    for ending in ("ply", "pcd"):
        pcgraph.write(tmp_path / f"out.{ending}", numbers)
        assert [v[0] for v in pcgraph.read(tmp_path / f"out.{ending}").fields.values()] == [
            1,
            2,
            3,
            4,
        ]


def test_a_row_number_is_not_a_northing(tmp_path):
    cloud = _read(tmp_path, "n,lon,lat,alt\n1,4.5,50.5,9\n")
    assert cloud.xyz.tolist() == [[4.5, 50.5, 9]] and cloud.crs == "EPSG:4326"
    assert _read(tmp_path, "X,Y,Z,x,y,z\n100,200,300,1,2,3\n").xyz.tolist() == [[1, 2, 3]]


def _survey(first, origin, count=200):
    random = np.random.default_rng(0)
    xyz = random.uniform(0, 50, (count, 3)) + origin
    firsts = {
        "ids": random.permutation(count) + 101,
        "classes": random.choice([2, 5, 6], count),
        "times": np.sort(random.uniform(0, 30, count)).round(4),
        "unsorted times": random.uniform(4e5, 4e5 + 30, count).round(4),
    }
    return xyz.round(2), firsts[first]


@pytest.mark.parametrize("origin", [[0, 0, 0], [770_600, 6_277_500, 20]])
@pytest.mark.parametrize("first", ["ids", "classes", "times", "unsorted times"])
def test_a_first_column_that_is_not_x_is_never_taken_for_it(tmp_path, first, origin):
    xyz, column = _survey(first, origin)
    text = "".join(f"{a},{x},{y},{z},TREE\n" for a, (x, y, z) in zip(column, xyz, strict=True))
    with pytest.raises(InputError, match=r"first column looks like.*--columns"):
        _read(tmp_path, text)
    assert np.array_equal(_read(tmp_path, text, columns="_,x,y,z,name").xyz, xyz)
    last = "".join(f"{x},{y},{z},{a}\n" for a, (x, y, z) in zip(column, xyz, strict=True))
    assert np.array_equal(_read(tmp_path, last).xyz, xyz)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{header}{row}\n4,5,6\n7,8,9\n"
            for header in ("", "x,y,z\n")
            for row in ("1.5,,", ",,3", "NA,NA,NA")
        ),
        "x,y,z\n1,,\n4,5,6\n7,8,9\n",
        "4,5,6\n1,,\n7,8,9\n",
        "4,5,6\n7,8,9\n1,,\n",
    ],
)
def test_a_row_with_gaps_is_no_title_or_count(tmp_path, text):
    cloud = _read(tmp_path, text)
    assert len(cloud) == 3 and cloud.xyz[cloud.finite()].tolist() == [[4, 5, 6], [7, 8, 9]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4 5 6\n7 8 9\n1", "cut short"),
        ("x,y,z\n4,5,6\n1\n7,8,9\n", "cut short"),
        ("1.5 2.5\n4 5 6\n7 8 9\n", "cut short"),
        ("1.5,oops,3\n4,5,6\n", "holds 'oops'"),
        ("1\n4 5 6\n7 8 9\n", "counts 1 points, but more rows follow"),
        ("2\n4 5 6\n7 8 9\n1", "cut short"),
        ("ncols 3\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2 3\n", "Esri grid"),
    ],
)
def test_no_row_is_dropped(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        _read(tmp_path, text, "points.asc")


def test_fields_that_differ_in_their_brackets_stay_apart(tmp_path):
    cloud = _read(tmp_path, "//X Y Z Roughness_(0.5) Roughness_(2)\n1\n1 2 3 4 5\n", "a.asc")
    assert cloud.field("roughness (2)") == 5 and cloud.find("Roughness") is None
    for name in ("Roughness_(05)", "Roughness_(1)", "Roughness"):
        pcgraph.write(tmp_path / "b.asc", cloud.with_fields(**{name: np.array([6])}))
        assert [v[0] for v in pcgraph.read(tmp_path / "b.asc").fields.values()] == [4, 5, 6]
    own = PointCloud(np.zeros((1, 3)), {"Roughness_(0.5)": [1], "intensity": [2], "a_1_1": [3]})
    more = own.with_fields(**{"Roughness_(2)": [4], "reflectance": [5], "a_11": [6]})
    assert [v[0] for v in more.fields.values()] == [1, 2, 3, 4, 5, 6]


def _ptx(rows, matrix="1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"):
    return f"1\n{len(rows)}\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n{matrix}" + "".join(f"{r}\n" for r in rows)


def test_ptx_applies_each_scans_matrix(tmp_path):
    quarter_turn = "0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 0 1\n"
    text = _ptx(["0 0 0 0.5", "1 2 3 0.25 255 0 0"]) + _ptx(["1 0 2 1 0 0 255"], quarter_turn)
    cloud = _read(tmp_path, text, "a.ptx")
    assert cloud.xyz.tolist() == [[1, 2, 3], [10, 1, 2]]
    assert [cloud.fields[n].tolist() for n in ("scan", "intensity", "red")] == [
        [0, 1],
        [16384, 65535],
        [65535, 0],
    ]
    for damaged in (text[:-5], text[:-16], text + "1 2 3 1 0 0 0\n"):
        with pytest.raises(InputError, match=r"cut short|more rows"):
            _read(tmp_path, damaged, "a.ptx")


def test_glb_is_y_up_with_each_instance_in_its_place(tmp_path):
    scene, moved = trimesh.Scene(), trimesh.transformations.translation_matrix([0, 5, 0])
    scene.add_geometry(trimesh.PointCloud(np.eye(3), colors=[[255, 0, 0, 255]] * 3), geom_name="a")
    scene.graph.update("again", matrix=moved, geometry="a")
    scene.export(tmp_path / "a.glb")
    cloud = pcgraph.read(tmp_path / "a.glb")
    assert sorted(finite_points(cloud).xyz[:, 2]) == [0, 0, 1, 5, 5, 6]
    assert cloud.fields["red"].tolist() == [65535] * 6
    trimesh.creation.box().export(tmp_path / "box.glb")
    assert pcgraph.read(tmp_path / "box.glb").faces.shape == (12, 3)
    (tmp_path / "cut.glb").write_bytes((tmp_path / "box.glb").read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        pcgraph.read(tmp_path / "cut.glb")


def test_e57_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(InputError, match=r"a\.e57.*pip install pye57"):
        _read(tmp_path, "", "a.e57")
