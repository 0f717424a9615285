"""Stage 4: stenoses, occlusions, aneurysms and whole-branch changes."""
