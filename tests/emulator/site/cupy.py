"""Makes `import cupy` give the emulator. GPUCAD_EMULATED_MACHINE holds the keywords of `Machine`, as JSON."""

import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from emulator.library import emulated_modules

sys.modules.update(emulated_modules(**json.loads(os.environ.get("GPUCAD_EMULATED_MACHINE", "{}"))))
