"""CUDA sources, compiled at run time by `gpucad.backends.cuda`."""
