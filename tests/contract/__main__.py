"""`make contract`: compares this tree with each release."""

import json
import subprocess
import sys

from prism_core.errors import PrismError
from tests.contract import changelog, files, surface
from tests.support.releases import RELEASES, ROOT, Release


def breaks(release):
    released = json.loads(subprocess.check_output([release.python, "-I", surface.__file__]))
    found = [*files.breaks(release.source, ROOT), *surface.breaks(released, surface.surface())]
    for each in changelog.unannounced(found, (ROOT / "CHANGELOG.md").read_text()):
        yield f"This breaks clients of release {release.name}: {each}"


if __name__ == "__main__":
    try:
        sys.exit("\n".join(line for commit in RELEASES for line in breaks(Release(commit))) or 0)
    except PrismError as error:
        sys.exit(str(error))
