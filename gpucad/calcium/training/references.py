"""Reference standards as users have them: marks, label masks and COCA outlines."""

from pathlib import Path

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Labels
from gpucad.calcium.lesions.classify import Lesions
from gpucad.calcium.lesions.from_marks import claim, label_of, missed
from gpucad.calcium.result import Survey
from gpucad.calcium.scoring import CORONARY, Rule
from gpucad.calcium.training.cases import UNSURE, Reference, class_of
from gpucad.calcium.volume.slabs import Slabs
from gpucad.errors import RefusedError
from gpucad.io import read_scan
from gpucad.io.coca import read_outlines
from gpucad.io.marks import Entry
from gpucad.scan import Scan, regrid, transform

MASK_LABELS = {"gpucad": CORONARY, "orcascore": ("LAD", "LCX", "RCA")}


def marked_reference(found: Survey, judged: Lesions | None, *, forgiving: bool = False) -> Reference:
    """The voxels that scoring from the same marks would take. With `judged` None, no model has a say in them."""
    hits = [hit for hit in found.hits if hit.object >= 0]
    for hit in found.hits:
        if hit.object < 0 and hit.label in CORONARY and hit.mark.certain and not forgiving:
            raise missed(hit)
    candidates = found.candidates
    taken = claim(hits, candidates, found.slabs, judged)
    kinds = np.array([class_of(hit.label) if hit.mark.certain else UNSURE for hit in hits], int)
    # Several marks of one artery in one object are one lesion.
    keys = np.array([hit.object for hit in hits], int) * 16 + kinds + 1
    mine = np.flatnonzero(taken >= 0)
    present, lesion = np.unique(keys[taken[mine]], return_inverse=True)
    return Reference(
        candidates.index[mine], candidates.hu[mine], lesion, present % 16 - 1, np.zeros(len(present), bool)
    )


def _painted(points_lps: np.ndarray, kinds: np.ndarray, slabs: Slabs, rule: Rule, backend: Backend) -> Reference:
    """The reference whose voxels are those above the threshold among some labelled points."""
    zyx = np.rint(slabs.index(points_lps - slabs.origin_lps)).astype(int)
    inside = np.all((zyx >= 0) & (zyx < slabs.hu.shape), axis=1)
    painted = np.zeros(slabs.hu.shape, np.int16)
    painted[tuple(zyx[inside].T)] = kinds[inside] + 1
    volume = backend.xp.asarray(painted) * (slabs.hu >= rule.threshold_hu)
    index, owner = map(backend.to_host, Labels.of(backend.label(volume, 1), backend).voxels())
    if len(kinds) and not len(index):
        raise RefusedError("the reference covers no calcium in the scan. Check that the two belong together.")
    keys, lesion = np.unique(owner * 16 + painted.flat[index], return_inverse=True)
    hu = backend.to_host(slabs.hu.ravel().take(backend.xp.asarray(index)))
    return Reference(index, hu, lesion, keys % 16 - 1, np.zeros(len(keys), bool))


def mask_reference(path: Path, style: str, scan: Scan, slabs: Slabs, rule: Rule, backend: Backend) -> Reference:
    """orCaScore's masks are MetaImage files and ours are NIfTI, so the suffix says which unless `style` does."""
    style = style or ("orcascore" if path.suffix.lower() in (".mhd", ".mha") else "gpucad")
    if style not in MASK_LABELS:
        raise RefusedError(f"the format {style!r} is not known. Write {' or '.join(MASK_LABELS)}.")
    mask, labels = read_scan(path).canonical(), MASK_LABELS[style]
    grid = scan.canonical()
    # It may be cropped to a box of the grid, as 3D Slicer saves it.
    first = np.rint(transform(np.linalg.inv(grid.affine), mask.affine[:3, 3]))
    is_within = np.all((first >= 0) & (first + mask.voxels.shape <= grid.voxels.shape))
    if not is_within or not np.allclose(mask.affine, regrid(grid.affine, first), atol=0.05):
        raise RefusedError(
            f"the mask {path.name} is not on the scan's grid. Resample it, or check that it is this scan's."
        )
    zyx = np.argwhere(mask.voxels)
    values = mask.voxels[tuple(zyx.T)]
    if not np.isin(values, np.arange(len(labels)) + 1).all():
        raise RefusedError(f"the mask {path.name} holds values other than 0 to {len(labels)}, which {style} masks use.")
    kinds = np.array([class_of(label) for label in labels])[values.astype(int) - 1]
    return _painted(transform(grid.affine, zyx + first), kinds, slabs, rule, backend)


def coca_reference(path: Path, scan: Scan, slabs: Slabs, rule: Rule, backend: Backend) -> Reference:
    from skimage.draw import polygon, polygon_perimeter

    count = len(scan.voxels)
    points, kinds = [np.zeros((0, 3))], [np.zeros(0, int)]
    for outline in read_outlines(path):
        if not 0 <= outline.image < count:
            raise RefusedError(f"{path.name} outlines image {outline.image}, and the scan has {count}. Check the pair.")
        x, y = np.rint(outline.points_xy).T
        rows, columns = np.hstack(
            [polygon(y, x, scan.voxels.shape[1:]), polygon_perimeter([*y, y[0], y[0]], [*x, x[0], x[0]])]
        )
        z = outline.image if scan.affine[2, 0] > 0 else count - 1 - outline.image
        points.append(np.column_stack([np.full(len(rows), z), rows, columns]))
        # An outline with a number or nothing for a name is calcium of an unknown artery.
        named = outline.name.strip() and not outline.name.strip().isdigit() and outline.name != "Unnamed"
        kinds.append(np.full(len(rows), class_of(label_of(outline.name, path.name) if named else "coronary")))
    return _painted(transform(scan.affine, np.vstack(points)), np.concatenate(kinds), slabs, rule, backend)


def drawn_reference(entry: Entry, scan: Scan, slabs: Slabs, rule: Rule, backend: Backend) -> Reference:
    assert entry.reference
    if entry.reference.suffix.lower() == ".xml":
        return coca_reference(entry.reference, scan, slabs, rule, backend)
    return mask_reference(entry.reference, entry.reference_format, scan, slabs, rule, backend)
