"""Public files, pinned by commit and checksum."""

import json
import logging
import os
from pathlib import Path
from urllib.parse import quote

import pooch
import requests

from photoz_torch.errors import PhotozError

log = logging.getLogger(__name__)

HOST = "https://raw.githubusercontent.com"
PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())


def fetch(folder: str) -> list[Path]:
    """A set's files: from the folder `PHOTOZ_DATA`, or else downloaded once into the cache."""
    location, hashes = PINNED[folder]["location"], PINNED[folder]["sha256"]
    cache = Path(pooch.os_cache("photoz-torch")) / folder
    given = (
        Path(os.environ["PHOTOZ_DATA"]).expanduser() / folder
        if os.environ.get("PHOTOZ_DATA")
        else None
    )
    pooch.get_logger().setLevel(logging.WARNING)
    paths = []
    for name, sha256 in hashes.items():
        subfolder = PINNED[folder].get("subfolders", {}).get(name, "")
        url = f"{HOST}/{location}/{quote(subfolder + name)}"
        if given and (given / name).exists():
            if pooch.file_hash(given / name) != sha256:
                raise PhotozError(
                    f"{given / name} does not have the pinned checksum; get it again from {url}"
                )
            paths.append(given / name)
            continue
        if not (cache / name).exists():
            log.info("downloading %s", name)
        try:
            paths.append(
                Path(
                    pooch.retrieve(
                        url, sha256, name, cache, downloader=pooch.HTTPDownloader(timeout=30)
                    )
                )
            )
        except (requests.RequestException, ValueError) as error:
            reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise PhotozError(
                f"could not download {url} ({reason}). Put that file at "
                f"'{(given or cache) / name}', or set "
                f"PHOTOZ_DATA to a folder whose {folder}/ holds the set's {len(hashes)} file(s)"
            ) from error
    return paths
