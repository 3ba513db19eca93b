"""One netCDF file for a fit: ArviZ's groups, and one of our own."""

import json
import os
import zlib
from collections.abc import Iterable
from functools import reduce
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from posterity.core.errors import InputError
from posterity.fitting import records
from posterity.fitting.idata.tree import build
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.system.files import FileKind, at_home, replacing

FORMAT_VERSION = 1
_OWN = "posterity"
_SEAL = b"posterity crc32 "
_PIECE = 2**22
_FROM_ROWS = ("observed_data", "log_likelihood")
SAVED_FIT = FileKind("saved fit", (".nc",), _SEAL)


def write(result: Result, path: str | os.PathLike[str], keep_data: bool) -> None:
    SAVED_FIT.check_destination(path)
    records.check_keep_data(result.bound.model if result.bound else None, keep_data)
    # The log-likelihood is saved only where there is no table to compute it from after loading.
    tree = build(result, None if keep_data and result.table is None else False, False)
    if not keep_data:
        _refuse_values_by_row(result, tree)
        tree = tree.drop_nodes(_FROM_ROWS, errors="ignore")
    store = records.ArrayStore()
    record = json.dumps(store.packed(records.to_record(result, store, keep_data)))
    arrays = {
        f"array_{i}": ([f"array_{i}_axis_{axis}" for axis in range(array.ndim)], array)
        for i, array in enumerate(store.arrays)
    }
    tree[_OWN] = xr.Dataset(arrays, attrs={"format_version": FORMAT_VERSION, "record": record})
    tree = tree.map_over_datasets(_with_storable_labels)
    # HDF5 cannot recover from a failed write, so the file is made in memory.
    content = tree.to_netcdf(engine="h5netcdf")
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([content, _seal([content])])


def _refuse_values_by_row(result: Result, tree: Any) -> None:
    """In a user's PyMC model, the draws of a + b·x for each row give x away."""
    model = None if result.table else result.problem.pymc_model
    if model is None or "observed_data" not in tree.children:
        return
    free = {each.name for each in model.free_RVs}
    counts = {len(each) for each in tree["observed_data"].data_vars.values() if each.size > 1}
    counts -= {length for each in result.variables if each.name in free for length in each.shape}
    if by_row := [each.name for each in result.variables if counts & {*each.shape}]:
        raise InputError(
            f"{by_row[0]!r} has a value for each training row, from which the rows can be worked "
            "out. Fit the model without that pm.Deterministic, or leave out keep_data=False."
        )


def _with_storable_labels(group: Any) -> Any:
    """netCDF has no time zones, tuples or mixed types, so such labels become text."""
    odd = {
        dim: list(map(str, labels))
        for dim, labels in group.indexes.items()
        if not (isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufmM")
    }
    return group.assign_coords(odd)


def _seal(content: Iterable[bytes | memoryview]) -> bytes:
    """Follows the netCDF content. HDF5 misses some damage, and loops forever on other damage."""
    return _SEAL + b"%08x" % reduce(lambda so_far, part: zlib.crc32(part, so_far), content, 0)


def _is_sealed(file: BinaryIO) -> bool:
    """A wrong seal raises. The file is read in pieces, since it is as large as the fit."""
    end = file.seek(0, os.SEEK_END) - len(_seal([]))
    file.seek(0)
    expected = _seal(file.read(min(_PIECE, end - at)) for at in range(0, end, _PIECE))
    if (found := file.read()).startswith(_SEAL) and found != expected:
        raise ValueError("its checksum does not match")
    file.seek(0)
    return found == expected


def read(path: str | os.PathLike[str]) -> Result:
    name, path = os.fspath(path), at_home(path)
    try:
        if not path.is_file():
            raise InputError(f"There is no file {name!r}. Check the path.")
        with path.open("rb") as file:
            sealed = _is_sealed(file)
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as lazy:
                _check_version(lazy, name)
                if not sealed:
                    raise ValueError("its checksum is gone, as when another program rewrites it")
                tree = lazy.load()
        with single_threaded_blas():
            return _result(tree)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name!r} is not a saved fit, or is truncated or damaged ({error}). "
            "Restore the file, or fit again."
        ) from error


def _check_version(tree: Any, name: str) -> None:
    if _OWN not in tree.children:
        raise InputError(f"{name!r} was not saved by posterity. Open it with ArviZ or xarray.")
    if (version := tree[_OWN].attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{name!r} has format version {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade posterity."
        )


def _result(tree: Any) -> Result:
    own = tree[_OWN]
    store = records.ArrayStore([own[f"array_{i}"].to_numpy() for i in range(len(own.data_vars))])
    record = store.unpacked(json.loads(own.attrs["record"]))
    draws = {v.name: _end_to_end(tree["posterior"][v.name]) for v in records.variables_of(record)}
    sampled = tree["sample_stats"].data_vars if "sample_stats" in tree.children else {}
    stats = {name: _end_to_end(values) for name, values in sampled.items()}
    kept = {
        name: tree[name].to_dataset().drop_encoding()
        for name in ("posterior", *_FROM_ROWS)
        if name in tree.children
    }
    return records.from_record(record, store, draws, stats, kept)


def _end_to_end(by_chain: Any) -> Array:
    chains, draws, *shape = by_chain.shape
    values: Array = by_chain.to_numpy().reshape(chains * draws, *shape)
    return values
