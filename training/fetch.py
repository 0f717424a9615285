"""Files from public git repositories."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

GITHUB = "https://github.com/{}.git"


def fetch(url: str, commit: str, path: str, folder: Path, pattern: str = ".") -> None:
    """Make `folder` from the files under `path` that match `pattern`. It appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        git = ["git", "-C", work]
        subprocess.run([*git, "clone", "--bare", "--filter=blob:none", url, "repo"], check=True)
        command = [*git, "-C", "repo", "archive", f"{commit}:{path}", "--", pattern]
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        ) as tar:
            tar.extractall(Path(work) / "files", filter="data")
        (Path(work) / "files").rename(folder)
