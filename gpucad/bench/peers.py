"""The same jobs in other libraries, each with the fastest settings that do the whole job."""

import contextlib
import io
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from gpucad.backends import Backend, core_count
from gpucad.calcium.features.derivatives import SCALE_UNIT_MM, SCALES
from gpucad.scan import Scan, transform
from gpucad.vessels.tree import Tree

Contenders = Iterator[tuple[str, Callable[[], Any]]]
CUBE = np.ones((3, 3, 3), bool)


def cc3d_statistics(volume: np.ndarray) -> Contenders:
    if find_spec("cc3d"):
        import cc3d

        yield (
            "cc3d",
            lambda: cc3d.statistics(
                cc3d.connected_components(volume >= 130, binary_image=True), no_slice_conversion=True
            ),
        )


def labelling(volume: np.ndarray) -> Contenders:
    def with_scipy() -> Any:
        labels = ndimage.label(volume >= 130, CUBE)[0]
        return ndimage.find_objects(labels), np.bincount(labels[labels > 0])

    yield from cc3d_statistics(volume)
    yield "SciPy", with_scipy
    if not find_spec("SimpleITK"):
        return
    import SimpleITK as sitk

    def with_itk() -> None:
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.ComputePerimeterOff()
        shapes.Execute(sitk.ConnectedComponent(image >= 130, True))

    image = sitk.GetImageFromArray(volume)
    yield "SimpleITK", with_itk


def gpu_labelling(volume: Any) -> Contenders:
    """Statistics by `bincount` over the foreground, which is faster than the libraries' own measurement functions."""
    import cupy
    from cupyx.scipy import ndimage as cupyx_ndimage

    def measured(labels: Any) -> list[Any]:
        where = cupy.nonzero(labels)
        return [cupy.bincount(labels[where], weights).get() for weights in (None, volume[where], *where)]

    yield "cupyx", lambda: measured(cupyx_ndimage.label(volume >= 130, CUBE)[0])
    if find_spec("cucim"):
        from cucim.skimage.measure import label

        yield "cuCIM", lambda: measured(label(volume >= 130, connectivity=3))
    if find_spec("bkeccl"):
        from bkeccl import ccl

        yield "bkeccl", lambda: measured(ccl((volume >= 130).view(np.uint8), dimensionality="3D")[0])


def integral(volume: np.ndarray) -> Contenders:
    from skimage.transform import integral_image

    yield "scikit-image", lambda: integral_image(volume)


def gpu_integral(volume: Any) -> Contenders:
    yield "cupy.cumsum", lambda: volume.cumsum(0, np.int32).cumsum(1, np.int32).cumsum(2, np.int32)


def window_sums(volume: Any, backend: Backend) -> Any:
    for axis in (1, 2):
        volume = backend.ndimage.correlate1d(volume, backend.xp.ones(3), axis, mode="nearest")
    return volume


def gaussian_derivatives(volume: np.ndarray, spacing_mm: np.ndarray, points: np.ndarray) -> Contenders:
    def filtered() -> list[np.ndarray]:
        """Derivatives share their passes along z and y, which saves a third of the work of 50 separate filters."""
        values, out = volume.astype(np.float32), []
        for sigma in (scale * SCALE_UNIT_MM / spacing_mm for scale in SCALES):
            for z in range(3):
                along_z = ndimage.gaussian_filter1d(values, sigma[0], 0, z)
                for y in range(3 - z):
                    along_y = ndimage.gaussian_filter1d(along_z, sigma[1], 1, y)
                    out += [
                        ndimage.gaussian_filter1d(along_y, sigma[2], 2, x)[tuple(points.T)] for x in range(3 - z - y)
                    ]
        return out

    yield "SciPy", filtered


def dicom_reading(folder: Path) -> Contenders:
    if find_spec("SimpleITK"):
        import SimpleITK as sitk

        yield "SimpleITK", lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def skeletons(mask: Scan) -> Contenders:
    if find_spec("kimimaro") and find_spec("xs3d"):
        import kimimaro

        labels, spacing = np.asfortranarray((mask.voxels != 0).T, np.uint8), mask.spacing_mm[::-1].astype(np.float32)
        settings = {"scale": 1.5, "const": 2 * float(spacing.max()), "pdrf_scale": 100000, "pdrf_exponent": 4}

        def measured() -> Any:
            found = kimimaro.skeletonize(
                labels, settings, anisotropy=spacing, dust_threshold=12, progress=False, fix_branching=False
            )
            return kimimaro.cross_sectional_area(labels, found, anisotropy=spacing, smoothing_window=5)

        yield "kimimaro + xs3d", measured


def vmtk_chain(tree: Tree) -> Contenders:
    """Level set, surface and centrelines of the largest piece. It is given our threshold, root and tips.

    Its sections are left out, in its favour: on real trees vmtkCenterlineSections can crash the process.
    """
    if not find_spec("vmtk"):
        return
    import vtk
    from vmtk import vmtkscripts
    from vtk.util.numpy_support import numpy_to_vtk

    source, lines = tree.image, tree.lines
    image = vtk.vtkImageData()
    image.SetDimensions(source.values.shape[::-1])
    image.SetSpacing(source.spacing_mm[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(source.values.astype(np.float32).ravel(), deep=True))
    piece = tree.lines.piece == np.bincount(tree.lines.piece, lines.length).argmax()
    tips = lines.ends[piece][lines.degree[piece] == 1]
    seeds = (transform(source.to_index, lines.points[tips[np.argsort(-lines.radius[tips])]]) * source.spacing_mm)[
        :, ::-1
    ]

    def script(name: str, **members: Any) -> Any:
        step = getattr(vmtkscripts, name)()
        vars(step).update(members, LogOn=0)
        step.Execute()
        return step

    def chain() -> Any:
        vtk.vtkSMPTools.Initialize(core_count())
        with contextlib.redirect_stdout(io.StringIO()):
            start = script(
                "vmtkImageInitialization",
                Image=image,
                Interactive=0,
                Method="isosurface",
                IsoSurfaceValue=source.levels.at(0.4),
            )
            levels = script(
                "vmtkLevelSetSegmentation", Image=image, InitialLevelSets=start.InitialLevelSets, NumberOfIterations=10
            )
            surface = script("vmtkMarchingCubes", Image=levels.LevelSets, Connectivity=1).Surface
            surface = script("vmtkSurfaceSmoothing", Surface=surface, NumberOfIterations=20, PassBand=0.1).Surface
            ends = {"SourcePoints": seeds[0].tolist(), "TargetPoints": seeds[1:].ravel().tolist()}
            return script(
                "vmtkCenterlines",
                Surface=surface,
                SeedSelectorName="pointlist",
                Resampling=1,
                ResamplingStepLength=0.5,
                **ends,
            )

    vtk.vtkObject.GlobalWarningDisplayOff()
    yield "VMTK, no sections", chain
