"""Text, NPY, sweeps, PCD and E57, and the names and ranges that all formats share."""

import json

import numpy as np
import pye57
import pytest

import pcgraph
from pcgraph import InputError, PointCloud
from pcgraph.io.formats import point_files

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
