"""PyTorch files around pickles that are written by hand."""

import zipfile


def naming(module, name):
    """A pickle that names a global, and does not call it."""
    return f"c{module}\n{name}\n.".encode()


def with_pickle(folder, data):
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", data)
        archive.writestr("archive/version", "3\n")
    return folder / "model.pt"
