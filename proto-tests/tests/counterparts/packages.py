"""Writes a static site with a small package for each kind of registry. It takes a folder and a URL."""

import base64
import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

site, url = Path(sys.argv[1]), sys.argv[2]


def put(path, content):
    (site / path).parent.mkdir(parents=True, exist_ok=True)
    (site / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


for name in ["dep", "second"]:
    manifest = {"name": name, "version": "1.0.0"}
    package = tar(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": "module.exports = 'from the registry'",
        }
    )
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    dist = {
        "tarball": f"{url}/npm/files/{name}-1.0.0.tgz",
        "integrity": integrity,
        "shasum": hashlib.sha1(package).hexdigest(),
    }
    versions = {"versions": {"1.0.0": {**manifest, "dist": dist}}, "time": {"1.0.0": "2020-01-01T00:00:00Z"}}
    put(f"npm/files/{name}-1.0.0.tgz", package)
    put(f"npm/{name}", json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, **versions}))

wheel = {
    "dep.py": "def main():\n    print('from the registry')\n",
    "dep-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
    "dep-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "dep-1.0.dist-info/entry_points.txt": "[console_scripts]\ndep = dep:main\n",
}
wheel["dep-1.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in [*wheel, "dep-1.0.dist-info/RECORD"])
put("files/dep-1.0-py3-none-any.whl", zipped(wheel))
put("simple/dep/index.html", '<a href="/files/dep-1.0-py3-none-any.whl">dep-1.0-py3-none-any.whl</a>')

crate = tar(
    {
        "dep-1.0.0/Cargo.toml": "[package]\nname = 'dep'\nversion = '1.0.0'\nedition = '2021'\n",
        "dep-1.0.0/src/lib.rs": 'pub const TEXT: &str = "from the registry";\n',
    }
)
checksum = hashlib.sha256(crate).hexdigest()
put("crates/dep/1.0.0/download", crate)
put("cargo/config.json", json.dumps({"dl": f"{url}/crates", "auth-required": True}))
put(
    "cargo/3/d/dep",
    json.dumps({"name": "dep", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}}),
)

module = {
    "go.mod": "module example.test/dep\n",
    "dep.go": 'package dep\n\nconst Text = "from the registry"\n',
}
put("go/example.test/dep/@v/v1.0.0.info", json.dumps({"Version": "v1.0.0"}))
put("go/example.test/dep/@v/v1.0.0.mod", module["go.mod"])
put(
    "go/example.test/dep/@v/v1.0.0.zip",
    zipped({f"example.test/dep@v1.0.0/{name}": text for name, text in module.items()}),
)

pom = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>co</groupId><artifactId>dep</artifactId><version>1</version>"
    "<packaging>pom</packaging><properties><text>from the registry</text></properties></project>"
)
put("maven/co/dep/1/dep-1.pom", pom)
put("maven/co/dep/1/dep-1.pom.sha1", hashlib.sha1(pom.encode()).hexdigest())
