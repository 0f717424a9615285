"""Stage 1: from an image, a mask or a surface to the voxels of the lumen."""
