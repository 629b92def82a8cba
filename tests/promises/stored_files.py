"""What a user of the release may have stored. `tests/released/make.py` writes these files under `stored/`."""

import codecs

# Each file under `stored/written/`, and the command that wrote it there.
WRITTEN = {
    "bundle/model.ckpt": "strip fixtures/averaged --ema use",
    "v1/model.ckpt": "strip fixtures/v1_format",
    "objects/model": "strip fixtures/keras2/objects",
    "saved_model": "strip fixtures/keras2/saved_model",
    "model.h5": "strip fixtures/keras2/model.h5",
    "model.keras": "strip fixtures/keras3/model.keras",
    "model.weights.h5": "strip fixtures/keras3/model.weights.h5",
    "sharded/model.weights.json": "strip fixtures/keras3/sharded.weights.json",
    "weights.safetensors": "export fixtures/keras3/model.keras --cast bfloat16",
    "weights.npz": "export fixtures/keras2/model.h5",
    "model.pb": "freeze fixtures/run --const is_training=false",
    "lookup.pb": "freeze fixtures/lookup",
    "merged.pb": "merge a=stored/written/lookup.pb b=stored/written/lookup.pb",
}

# Each pair of a JSON and a CSV file under `stored/listings/`, and what it lists.
LISTINGS = {
    "run": "fixtures/run",
    "averaged": "fixtures/averaged",
    "objects": "fixtures/keras2/objects",
    "keras3": "fixtures/keras3/model.keras",
    "accented": "stored/inputs/accented.safetensors",
}

# How editors and shells save text. `stored/encodings/` has a policy and two listings in each.
ENCODINGS = {
    "utf-8": lambda text: text.encode("utf-8"),
    "utf-8-bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-8-cr": lambda text: text.replace("\n", "\r").encode("utf-8"),
    "utf-16-le-bom": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be-bom": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "cp1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "cp1252-ctrl-z": lambda text: text.replace("\n", "\r\n").encode("cp1252") + b"\x1a",
}

# Every key changes the audit of `stored/inputs/accented.safetensors`, so a key that is lost or misread shows.
# The œ is where cp1252 differs from Latin-1.
POLICY = """\
strict = true
max-bytes = "0.1KB"
max-params = 10
max-overhead = 0.5
allowed-dtypes = ["float32"]
require = ["modèle/*", "décodeur/*"]
forbid = ["cœur/*"]
ignore = ["constant-weights:modèle/*"]

[scopes."modèle"]
max-bytes = "8 B"

[severity]
float64-weights = "error"
"""

# Other spellings that the release accepts, under `stored/policies/`. Each means the same as `POLICY`.
POLICY_SPELLINGS = {
    "nearest/ckptinspect.toml": POLICY,
    "project/pyproject.toml": "[tool.ckptinspect]\n" + POLICY.replace("\n[", "\n[tool.ckptinspect."),
    "underscores.toml": POLICY.replace("max-", "Max_").replace("float64-weights", "float64_weights"),
    "strings.toml": POLICY.replace("0.5", '"0.5x"').replace("= 10", '= "0.01k"').replace('["cœur/*"]', '"cœur/*"'),
    "no-break-spaces.toml": POLICY.replace(" = ", "\xa0=\xa0"),
}

# In so short a file, a guess at the encoding has one byte to go on.
SHORT_POLICY = 'require = ["modèle/*"]\n'
