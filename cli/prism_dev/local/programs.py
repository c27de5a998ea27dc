"""Finds Java, Kafka and PostgreSQL on this machine, and fetches what is missing into a cache."""

import asyncio
import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from platformdirs import user_cache_path
from rich.console import Console

from prism_core.errors import PrismError
from prism_dev.local.files import locked
from prism_dev.local.process import Process
from prism_dev.local.unprivileged import can_run

OLDEST_JAVA, FETCHED_JAVA = 17, 21
OLDEST_POSTGRES, FETCHED_POSTGRES = 15, 18
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

_PASSWORD = "changeit"  # guards a checksum, not a secret


def cache_folder() -> Path:
    """Root's is outside its home, which PostgreSQL's unprivileged user cannot enter."""
    return Path("/var/cache/prism") if os.geteuid() == 0 else user_cache_path("prism")


def java() -> Path:
    for program in _on_path("java"):
        if _major(program, "-version", r'version "(\d+)') >= OLDEST_JAVA:
            return program
    return conda("openjdk", FETCHED_JAVA) / "lib/jvm/bin/java"


def postgres_bin(major: int | None) -> Path:
    """The folder of `postgres` and `initdb`. Existing data needs the `major` that made it."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    for program in [*_on_path("postgres"), *debian]:
        found, folder = _major(program, "--version", r"\) (\d+)"), program.resolve().parent
        fits = found >= OLDEST_POSTGRES and major in (None, found)
        if fits and (folder / "initdb").exists() and can_run(folder / "initdb"):
            return folder
    prefix = conda("postgresql", major or FETCHED_POSTGRES)
    if not can_run(prefix / "bin/initdb"):  # root fetched it under a strict umask
        subprocess.run(["chmod", "-R", "a+rX", cache_folder()], check=True)
    return prefix / "bin"


def kafka_jars() -> Path:
    pom = Path(__file__).with_name("pom.xml").read_bytes()

    def fetch(folder: Path) -> None:
        maven = next(_on_path("mvn"), None) or conda("maven", 3) / "bin/mvn"
        (folder / "pom.xml").write_bytes(pom)
        # Java takes ~/.m2 from the user database, where a service account has no home.
        store = f"-Dmaven.repo.local={cache_folder() / 'downloads/maven'}"
        command: list[str | Path] = [maven, "-B", store, _COPY_JARS, "-DoutputDirectory=jars"]
        if java().is_relative_to(cache_folder()):
            command += machine_trust(folder)
        env = {**os.environ, "JAVA_HOME": _java_home()}
        with _console.status("Maven is downloading about 60 MB"):
            Process(command, folder / "maven.log", cwd=folder, env=env).finish("fetching Kafka")

    name = f"kafka-{hashlib.sha256(pom).hexdigest()[:8]}"
    return cached(cache_folder() / name, "Apache Kafka from Maven Central", fetch) / "jars"


def _java_home() -> str:
    """Asked of Java itself, since the program on the PATH may be a launcher."""
    command: list[str | Path] = [java(), "-XshowSettings:properties", "-version"]
    properties = subprocess.run(command, capture_output=True, text=True).stderr
    return str(re.findall(r"java\.home = (.+)", properties)[0])


def _on_path(name: str) -> Iterator[Path]:
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return (Path(program).absolute() for program in found if program)


def _major(program: Path, flag: str, pattern: str) -> int:
    """0 for one that does not work, such as the `java` of a Mac that has no Java."""
    try:
        result = subprocess.run([program, flag], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(pattern, result.stdout + result.stderr)
    return int(match[1]) if match and result.returncode == 0 else 0


def conda(package: str, major: int | str, root: Path | None = None) -> Path:
    """The prefix of a conda-forge package, installed once under `root`, by default the cache."""
    home = root or cache_folder()

    async def fetch(prefix: Path) -> None:
        import rattler

        downloads = home / "downloads"
        # Maven runs on the Java that is already chosen, so it needs none of its dependencies.
        alone = package == "maven"
        try:
            records = await rattler.solve(
                ["conda-forge"],
                [f"{package} {major}.*"],
                gateway=rattler.Gateway(cache_dir=downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            wanted = [r for r in records if not alone or r.name.normalized == package]
            await rattler.install(wanted, prefix, cache_dir=downloads / "packages")
        except Exception as error:  # rattler's errors share no base class
            raise PrismError(f"cannot fetch {package} {major} from conda-forge: {error}") from error

    what = f"{package} {major} from conda-forge"
    return cached(home / f"{package}-{major}", what, lambda prefix: asyncio.run(fetch(prefix)))


def cached(folder: Path, what: str, fetch: Callable[[Path], None]) -> Path:
    """A marker, written last, makes it atomic: conda's programs break if their folder moves."""
    marker = folder / ".complete"
    if not marker.exists():
        _console.print(f"Fetching {what}, once, into {folder}")
        with locked(folder.with_suffix(".lock"), 3600, f"another Prism is still fetching {what}"):
            if not marker.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fetch(folder)
                marker.touch()
    return folder


def machine_trust(folder: Path) -> list[str]:
    """Java options to trust what this machine trusts, SSL_CERT_FILE included, as a JKS file.

    A fetched Java knows only its own authorities, so it fails behind a company's TLS proxy.
    """
    authorities = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not authorities:
        return []
    store = struct.pack(">III", 0xFEEDFEED, 2, len(authorities))
    for number, der in enumerate(authorities):
        # A trusted certificate: tag, alias, date, type, bytes.
        store += struct.pack(">IH6sQH5sI", 2, 6, b"%06d" % number, 0, 5, b"X.509", len(der)) + der
    checksum = hashlib.sha1(_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()
    file = folder / "trust.jks"
    file.write_bytes(store + checksum)
    return [
        f"-Djavax.net.ssl.trustStore={file}",
        f"-Djavax.net.ssl.trustStorePassword={_PASSWORD}",
    ]
