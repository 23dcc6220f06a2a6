"""What laspy would drop or rewrite survives a copy."""

import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

import pcgraph
from pcgraph import InputError
from pcgraph.io.formats import check_output, write_chunks
from pcgraph.io.las import as_cloud, read_records
from pcgraph.io.units import finite_points


def _chunks(path, size):
    return (as_cloud(las, path, None) for las in read_records(path, size, None))


def _source(point_format, version, count=200):
    las = laspy.create(point_format=point_format, file_version=version)
    las.X = np.arange(count)
    return las


def _copied(tmp_path, ending=".las"):
    cloud, out = pcgraph.read(tmp_path / "in.las"), tmp_path / f"out{ending}"
    pcgraph.write(out, cloud.with_fields(confidence=np.linspace(0.5, 1, len(cloud))))
    return out


def test_waveform_fields_of_several_channels(tmp_path):
    las = _source(10, "1.4")
    las.scanner_channel, las.wavepacket_offset = np.arange(200) % 3, np.arange(200) ** 2
    las.evlrs = VLRList([laspy.VLR("LASF_Spec", 65535, "waves", b"wave")])
    las.write(tmp_path / "in.las")
    content = bytearray((tmp_path / "in.las").read_bytes())
    content[227:235] = content[235:243]
    (tmp_path / "in.las").write_bytes(content)
    out = laspy.read(_copied(tmp_path, ".laz"))
    assert (
        np.array_equal(out.wavepacket_offset, las.wavepacket_offset)
        and out.evlrs[0].record_data == b"wave"
    )
    assert out.header.start_of_waveform_data_packet_record == out.header.start_of_first_evlr


@pytest.mark.parametrize("ending", [".las", ".laz"])
def test_waveforms_behind_the_points_of_version_1_3(tmp_path, ending):
    _source(4, "1.3").write(tmp_path / "in.las")
    content = bytearray((tmp_path / "in.las").read_bytes())
    content[227:235] = struct.pack("<Q", len(content))
    (tmp_path / "in.las").write_bytes(content + b"waves" * 30)
    out = _copied(tmp_path, ending)
    assert (
        out.read_bytes()[laspy.read(out).header.start_of_waveform_data_packet_record :]
        == b"waves" * 30
    )


def test_an_old_header_with_accents_and_extra_fields(tmp_path):
    las = _source(1, "1.1")
    las.add_extra_dim(laspy.ExtraBytesParams("depth", np.int16, no_data=[-9999]))
    las.write(tmp_path / "in.las")
    content = bytearray((tmp_path / "in.las").read_bytes())
    content[25], content[26:33], content[90:94] = 0, "Société".encode("latin-1"), bytes(4)
    (tmp_path / "in.las").write_bytes(content)
    copy = _copied(tmp_path).read_bytes()
    assert copy[24:94] == content[24:94] and copy[281:473] == content[281:473]
    assert copy[473 + 3] & 6 == 0  # The new field claims no minimum or maximum.


def test_units_from_geotiff_keys_survive_conversion(tmp_path):
    las, keys = _source(1, "1.2", 2), [(2048, 4269), (3072, 32767), (3076, 9001), (4096, 6360)]
    las.Z, data = [0, 100], b"".join(struct.pack("<4H", key, 0, 1, value) for key, value in keys)
    las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", struct.pack("<4H", 1, 1, 0, 4) + data))
    las.write(tmp_path / "in.las")
    for path in (tmp_path / "in.las", _copied(tmp_path, ".ply")):
        np.testing.assert_allclose(finite_points(pcgraph.read(path)).xyz[1], [0.01, 0, 1200 / 3937])


def test_damage_behind_the_points_and_an_unfinished_header(tmp_path):
    las = _source(6, "1.4")
    las.write(tmp_path / "in.las")
    content = (tmp_path / "in.las").read_bytes()
    (tmp_path / "in.las").write_bytes(content[:247] + bytes(8) + content[255:])
    with pytest.raises(InputError, match="claims no points, but 200 follow"):
        pcgraph.read(tmp_path / "in.las")
    las.evlrs = VLRList([laspy.VLR("mine", 1, "", bytes(1000))])
    las.write(tmp_path / "in.las")
    (tmp_path / "in.las").write_bytes((tmp_path / "in.las").read_bytes()[:-600])
    with pytest.raises(InputError, match="cut short"):
        pcgraph.read(tmp_path / "in.las")


def _with_second_record(path):
    las = _source(6, "1.4", 3)
    las.add_extra_dim(laspy.ExtraBytesParams("Deviation", np.uint16))
    las.add_extra_dim(laspy.ExtraBytesParams("confidence", np.float32))
    las.Deviation, las.confidence = [1, 2, 3], [7, 8, 9]
    both = las.vlrs.pop().record_data_bytes()
    las.vlrs.extend(laspy.VLR("LASF_Spec", 4, "", part) for part in (both[:192], both[192:]))
    las.write(path)


def test_a_second_record_of_extra_bytes_keeps_its_fields(tmp_path):
    _with_second_record(tmp_path / "in.las")
    cloud = pcgraph.read(tmp_path / "in.las")
    assert cloud.free_name("confidence", np.float32) == "confidence_pcgraph"
    pcgraph.write(tmp_path / "same.las", cloud)
    assert pcgraph.read(tmp_path / "same.las").fields["confidence"].tolist() == [7, 8, 9]
    pcgraph.write(tmp_path / "out.laz", cloud.with_fields(confidence_pcgraph=np.ones(3, "f4")))
    assert laspy.read(tmp_path / "out.laz").confidence.tolist() == [7, 8, 9]
    again = pcgraph.read(tmp_path / "out.laz")
    assert again.free_name("confidence", np.float32) == "confidence_pcgraph"


def test_no_data_is_missing_and_is_written_back(tmp_path):
    las, scaled = _source(6, "1.4", 3), {"scales": [0.01], "offsets": [5.0]}
    las.add_extra_dim(laspy.ExtraBytesParams("depth", np.int16, no_data=[-9999], **scaled))
    las.add_extra_dim(laspy.ExtraBytesParams("truth", np.uint8, no_data=[255]))
    las.points.array["depth"], las.truth = [100, -9999, 0], [255, 2, 6]
    las.write(tmp_path / "in.las")
    cloud = pcgraph.read(tmp_path / "in.las")
    for part in (cloud, *_chunks(tmp_path / "in.las", 3)):
        np.testing.assert_array_equal(part.fields["depth"], [6, np.nan, 5])
        assert part.labels("truth").tolist() == [-1, 2, 6]
    copy = laspy.read(_copied(tmp_path)).points.array
    assert copy["depth"].tolist() == [100, -9999, 0] and copy["truth"].tolist() == [255, 2, 6]
    changed = cloud.with_fields(depth=np.array([np.nan, 7, 5]), truth=np.array([1, -1, 6]))
    pcgraph.write(tmp_path / "new.las", changed)
    copy = laspy.read(tmp_path / "new.las").points.array
    assert copy["depth"].tolist() == [-9999, 200, 0] and copy["truth"].tolist() == [1, 255, 6]


def test_waveforms_in_a_file_of_their_own_go_with_the_copy(tmp_path):
    las = _source(4, "1.3")
    las.header.global_encoding.waveform_data_packets_external = True
    las.write(tmp_path / "in.las")
    (tmp_path / "in.wdp").write_bytes(b"waves")
    for _ in range(2):
        assert _copied(tmp_path).with_suffix(".wdp").read_bytes() == b"waves"
    write_chunks(tmp_path / "streamed.laz", _chunks(tmp_path / "in.las", 50))
    assert (tmp_path / "streamed.wdp").read_bytes() == b"waves"
    (tmp_path / "other.wdp").write_bytes(b"another file's")
    with pytest.raises(InputError, match=r"other\.wdp, which holds others"):
        check_output(pcgraph.read(tmp_path / "in.las"), tmp_path / "other.las")


def test_plain_laz_is_never_named_copc(tmp_path):
    cloud, out = pcgraph.PointCloud(np.eye(3)), tmp_path / "a.COPC.laz"
    for attempt in (
        pcgraph.write,
        lambda *_: check_output(cloud, out),
        lambda *_: write_chunks(out, [cloud]),
    ):
        with pytest.raises(InputError, match=r"not COPC\. Name it a\.laz"):
            attempt(out, cloud)
    assert not list(tmp_path.iterdir())
