"""A zeroed block in a compressed frame is damage, and a blank region is not."""

from functools import partial

import imagecodecs
import numpy as np
import pytest
from dicom_writer import encapsulated, save, slices
from pydicom import uid

from gpucad import RefusedError, Scan, read_scan
from gpucad.io.dicom.zeroed import ZEROED_BLOCK
from gpucad.scan import axial_affine

ENCODERS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16),
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}


def voxels_with(blank_rows):
    voxels = np.random.default_rng(0).integers(-1000, 1000, (2, 256, 256)).astype(np.int16)
    voxels[:, blank_rows] = -1024
    return voxels


def saved(folder, voxels, syntax, change=bytes):
    def encode(plane):
        return change(ENCODERS[syntax](plane.view(np.uint16)))

    save(encapsulated(slices(Scan(voxels, axial_affine((3, 1, 1)))), syntax, encode), folder)
    return folder


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("blank_rows", [slice(0), slice(150)])
@pytest.mark.parametrize("at", [9000, 30000])
def test_a_zeroed_block_is_damage(tmp_path, syntax, blank_rows, at):
    saved(tmp_path, voxels_with(blank_rows), syntax, lambda stream: stream[:at] + bytes(4096) + stream[at + 4096 :])
    with pytest.raises(RefusedError, match="damaged"):
        read_scan(tmp_path)


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("blank_rows", [slice(150), slice(100, None), slice(None)])
def test_blank_regions_and_padding_are_no_damage(tmp_path, syntax, blank_rows):
    def padded(stream):
        assert (ZEROED_BLOCK in stream) == (syntax == uid.JPEGLosslessSV1)
        return stream + bytes(4096)

    voxels = voxels_with(blank_rows)
    np.testing.assert_array_equal(read_scan(saved(tmp_path, voxels, syntax, padded)).voxels, voxels)
