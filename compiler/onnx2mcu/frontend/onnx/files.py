"""Reads a model file and its external weights, and says what a file is when it is not ONNX."""

import math
import os
import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.limits import MOST_FILE_BYTES, MOST_NESTING, check_shape
from onnx2mcu.frontend.onnx.protos import quoted

_HEAD_BYTES = 4096
_LFS = rb"version https://git-lfs"
_FETCH_LFS = "a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`"
_FROM_TORCH = "Load it in PyTorch and write ONNX with `torch.onnx.export`"
_FROM_KERAS = 'Load it in Keras and write ONNX with `model.export(path, format="onnx")`'
_LOOKALIKES = (
    (_LFS, _FETCH_LFS),
    (rb".{4}ORTM", "in ONNX Runtime's .ort format. Use the .onnx file that it was made from"),
    (rb".{4}ET\d\d", f"an ExecuTorch program, not ONNX. Take its source model. {_FROM_TORCH}"),
    (
        rb"PK\x03\x04.*(data\.pkl|/\.data/|/archive_format|/data/weights/)|\x80\x02\x8a\x0al\xfc",
        f"a PyTorch checkpoint, not ONNX. {_FROM_TORCH}",
    ),
    (rb"PK\x03\x04.*(metadata|config)\.json", f"a Keras model, not ONNX. {_FROM_KERAS}"),
    (rb"\x89HDF", f"an HDF5 file, as Keras saves (.h5), not ONNX. {_FROM_KERAS}"),
    (
        rb"PK\x03\x04.{26}[^\0]*\.npy|\x93NUMPY",
        "a NumPy data file, not ONNX. Samples go to --calibration or --data",
    ),
    (
        rb"PK\x03\x04",
        "a zip archive, not ONNX. Unpack it, or if it is a PyTorch checkpoint, "
        "export it with `torch.onnx.export`",
    ),
    (rb"\x1f\x8b|\xfd7zXZ|BZh\d|.{257}ustar", "a compressed file or an archive. Unpack it first"),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, not ONNX. Export a PyTorch checkpoint with `torch.onnx.export`, "
        "and a scikit-learn model with skl2onnx",
    ),
    (rb'.{4}\0{4}\{"', f"a safetensors file, which holds weights and no graph. {_FROM_TORCH}"),
    (rb"GGUF", "a GGUF file, not ONNX. Export the original model to ONNX"),
    (rb"(?i)\s*<(!doctype|html)", "a web page (HTML), not ONNX. Download the raw file instead"),
    (
        rb".{0,64}Placeholder.{0,64}dtype|\x08\x01\x12.{0,4096}(StatefulPartitionedCall|VarHandleOp)",
        "a TensorFlow graph, not ONNX. Convert it with `python -m tf2onnx.convert`",
    ),
    (rb"[\t\n\r -~]+\Z", "a text file, not binary ONNX. Write the model with `onnx.save`"),
)


def parse_model(data: bytes, folder: Path) -> tuple[onnx.ModelProto, bytes]:
    """The model with the external weights from `folder` put inline, parsed and as bytes."""
    model = _parse(data)
    external = [
        tensor
        for tensor in protos.stored_tensors(model)
        if tensor.data_location == onnx.TensorProto.EXTERNAL
    ]
    _check_bytes(len(data) + sum(map(_byte_count, external)))
    for tensor in external:
        _put_inline(tensor, folder)
    return model, model.SerializeToString() if external else data


def _check_bytes(count: int) -> None:
    require(
        count <= MOST_FILE_BYTES,
        f"the model has {count:,} bytes, over the limit of {MOST_FILE_BYTES:,}",
    )


def file_contents(path: Path) -> bytes:
    try:
        require(path.exists(), f"there is no such file in {quoted(str(path.parent))}")
        require(not path.is_dir(), "this is a folder. Give the .onnx or .tflite file itself")
        require(path.is_file(), "this is not a regular file. Give an .onnx or .tflite file")
        _check_bytes(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from error


def _parse(data: bytes) -> onnx.ModelProto:
    require(data, "the file is empty. Export or download it again")
    model, failure = onnx.ModelProto(), ""
    try:
        model.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        failure = str(error)
    if not failure and model.HasField("graph") and (model.graph.output or model.opset_import):
        require(
            model.opset_import or 0 < model.ir_version < 3,
            "the file names no opset, so it is truncated or damaged. Export or download it again",
        )
        return model
    for pattern, description in _LOOKALIKES:
        if re.match(pattern, data[:_HEAD_BYTES], re.DOTALL):
            raise InputError(f"this is {description}")
    require(
        not re.search("depth|nest|recursion", failure, re.IGNORECASE),
        f"its subgraphs are nested deeper than the limit of {MOST_NESTING}",
    )
    # Every writer starts with ir_version, which is field 1.
    require(
        data[0] != 0x08,
        "the file starts like ONNX, but is truncated or damaged. Export or download it again",
    )
    raise InputError(
        "this is not an ONNX model, nor TensorFlow Lite. Give the file that your exporter wrote"
    )


def _byte_count(tensor: onnx.TensorProto) -> int:
    check_shape(tensor.dims)
    count = math.prod(tensor.dims)
    if tensor.data_type in protos.FOUR_BITS:
        return (count + 1) // 2
    protos.computed_type(tensor.data_type)
    return count * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _weight_file(location: str, folder: Path) -> Path:
    about = f"the external weight file {quoted(location)}"
    require(location and "\0" not in location, f"{about} has no usable name")
    file = Path(os.path.realpath(folder / location))
    require(
        not Path(location).is_absolute() and file.is_relative_to(os.path.realpath(folder)),
        f"{about} lies outside the model's folder, or links out of it, so it is not read. "
        "Keep a real copy beside the model, under a relative name",
    )
    require(
        os.path.isfile(file),
        f"{about} is missing. The exporter wrote it beside the model: copy both together",
    )
    return file


def _put_inline(tensor: onnx.TensorProto, folder: Path) -> None:
    entries = {entry.key: protos.text(entry.value) for entry in tensor.external_data}
    location, count = entries.get("location", ""), _byte_count(tensor)
    file = _weight_file(location, folder)
    about = f"the external weight file {quoted(location)}"
    offset, length = entries.get("offset") or "0", entries.get("length") or str(count)
    require(
        re.fullmatch("[0-9]{1,15}", offset) and length == str(count),
        f"tensor {quoted(tensor.name)} needs {count} bytes, but has offset {quoted(offset)} "
        f"and length {quoted(length)} in {about}. Export the model again",
    )
    try:
        with file.open("rb") as stream:
            require(stream.read(len(_LFS)) != _LFS, f"{about} is {_FETCH_LFS}")
            stream.seek(int(offset))
            data = stream.read(count)
    except OSError as error:
        raise InputError(f"{about} cannot be read: {error.strerror}") from error
    require(
        len(data) == count,
        f"{about} is truncated: it ends before tensor {quoted(tensor.name)} does. Copy it again",
    )
    tensor.raw_data = data
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
