"""OFF, OBJ and STL, through trimesh, and points on a mesh's surface."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.fields import NORMAL


def checked_faces(faces: np.ndarray, vertices: int) -> np.ndarray:
    if faces.size and not 0 <= faces.min() <= faces.max() < vertices:
        raise ValueError(f"a face refers to a vertex outside the {vertices} that it has")
    return faces


def triangulate(polygons: Sequence[np.ndarray], vertices: int) -> np.ndarray:
    """Fans of triangles from polygons of any sizes."""
    sizes = np.fromiter(map(len, polygons), np.int64, len(polygons))
    corners, fans = np.concatenate(polygons).astype(np.int64), np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, fans)
    step = np.arange(len(first)) - np.repeat(np.cumsum(fans) - fans, fans)
    return checked_faces(
        corners[np.stack([first, first + step + 1, first + step + 2], 1)], vertices
    )


def _checked_off(text: str) -> str:
    """An OFF file without comments, checked against its own counts, which trimesh does not do."""
    text = re.sub("#.*", "", text)
    header = re.search(r"OFF\s*(\d+)\s+(\d+)[ \t]*(\d*).*\n", text, re.IGNORECASE)
    if header is None:
        raise ValueError("it does not start with OFF and the numbers of vertices and faces")
    rows = [line for line in text[header.end() :].splitlines() if line.strip()]
    vertices, faces = int(header[1]), int(header[2])
    if len(rows) < vertices + faces or (
        faces and len(last := rows[vertices + faces - 1].split()) <= int(last[0])
    ):
        raise ValueError(
            f"it is cut short: its header claims {vertices} vertices and {faces} faces"
        )
    if len(rows) - vertices - faces not in (0, int(header[3] or 0)):  # It may list its edges.
        raise ValueError(
            f"its header claims {vertices} vertices and {faces} faces, but more rows follow"
        )
    return "\n".join(["OFF", f"{vertices} {faces} 0", *rows])


def _checked_obj(text: str) -> str:
    """trimesh passes over a line that is indented or has a tab, and a face that is cut short."""
    text = re.sub(r"\n +", "\n", "\n" + text.replace("\t", " "))
    last = text.rstrip().rpartition("\n")[2].split()
    if last[:1] in (["v"], ["f"]) and len(last) < 4:
        raise ValueError("it is cut short within its last row")
    return text


def _loose_vertices(text: str, used: np.ndarray) -> np.ndarray:
    """Those of an OBJ file that no face uses, which trimesh drops."""
    if text.count("\nv ") == len(used):
        return used[:0]
    import pandas  # Slow to import.

    lines = re.findall(r"\nv +(\S+ +\S+ +\S+)", text)
    listed = np.loadtxt(lines, comments=None, ndmin=2).reshape(-1, 3)
    both = pandas.DataFrame(np.concatenate([used, listed]))
    # Groups are numbered as they first appear, so those of the used vertices come first.
    groups = both.groupby([0, 1, 2], sort=False, dropna=False).ngroup().to_numpy()
    return listed[groups[len(used) :] > groups[: len(used)].max(initial=-1)]


def read(path: Path, columns: Columns = None) -> PointCloud:
    import trimesh  # Slow to import, and only meshes need it.

    kind = path.suffix.lower()[1:]
    source: io.IOBase
    if kind == "stl":  # Which may be binary.
        content = path.read_bytes()
        source, end = io.BytesIO(content), content[-1_000:].lower()
        if end.rfind(b"vertex") > end.rfind(b"endsolid") and end.isascii() and b"\0" not in end:
            raise ValueError("it is cut short within a solid")
    else:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        text = _checked_off(text) if kind == "off" else _checked_obj(text)
        source = io.StringIO(text)
    scene = trimesh.load_scene(source, file_type=kind, process=False, skip_materials=True)
    vertices, faces = [np.empty((0, 3))], [np.empty((0, 3), np.int64)]
    for part in scene.geometry.values():
        own = np.asarray(getattr(part, "faces", []), np.int64).reshape(-1, 3)
        faces.append(checked_faces(own, len(part.vertices)) + sum(map(len, vertices)))
        vertices.append(np.asarray(part.vertices))
    xyz, triangles = np.concatenate(vertices), np.concatenate(faces)
    if kind == "obj":
        xyz = np.concatenate([xyz, _loose_vertices(text, xyz)])
    if len(xyz) == 0:
        raise ValueError("it holds no vertex; it may be cut short, or miscount its faces")
    return PointCloud(xyz, faces=triangles if len(triangles) else None, name=str(path))


def _face_normals(mesh: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    """The finite faces, and their normals, each twice as long as its face's area."""
    assert mesh.faces is not None
    faces = mesh.faces[mesh.finite()[mesh.faces].all(1)]
    sides = mesh.xyz[faces[:, 1:]] - mesh.xyz[faces[:, :1]]
    return faces, np.cross(sides[:, 0], sides[:, 1])


def sample_surface(mesh: PointCloud, count: int, seed: int = 0) -> PointCloud:
    """`count` points spread evenly by area over a mesh, with their faces' normals nx, ny and nz.

    The vertices' floating-point fields are interpolated, and others are the nearest corner's.
    """
    if mesh.faces is None:
        raise InputError(f"{mesh.name}: it has no faces to sample")
    faces, normals = _face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1)
    if not areas.sum() > 0:
        raise InputError(f"{mesh.name}: its faces have no area")
    random = np.random.default_rng(seed)
    face, shares = (
        random.choice(len(areas), count, p=areas / areas.sum()),
        random.random((count, 2)),
    )
    shares = np.where(shares.sum(1, keepdims=True) > 1, 1 - shares, shares)
    corners = faces[face]
    nearest = corners[np.arange(count), np.column_stack([1 - shares.sum(1), shares]).argmax(1)]

    def between(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values[nearest]
        first = values[corners[:, 0]]
        return first + np.einsum("ns,ns...->n...", shares, values[corners[:, 1:]] - first[:, None])

    fields = {name: between(values) for name, values in mesh.fields.items()}
    fields |= dict(zip(NORMAL, (normals[face] / areas[face, None]).T, strict=True))
    return PointCloud(
        between(mesh.xyz), fields, crs=mesh.crs, name=mesh.name, units=mesh.units, up=mesh.up
    )


def normals_of(cloud: PointCloud) -> np.ndarray:
    """Unit normals from the fields nx, ny and nz or else from the faces; zeros where unknown."""
    if all(map(cloud.find, NORMAL)):
        normals = np.column_stack([cloud.field(name) for name in NORMAL]).astype(np.float64)
    elif cloud.faces is not None:
        (faces, of_faces), normals = _face_normals(cloud), np.zeros_like(cloud.xyz)
        np.add.at(normals, faces, of_faces[:, None])
    else:
        raise InputError(f"{cloud.name}: it has no normals: neither nx, ny and nz, nor faces")
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    is_known = np.isfinite(lengths) & (lengths > 0)
    return np.divide(normals, lengths, out=np.zeros_like(normals), where=is_known)
