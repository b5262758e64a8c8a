"""The stages of a compile, in order."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnx2mcu import frontend, passes, quantize
from onnx2mcu.codegen import Output, generate
from onnx2mcu.data import Dataset, load_samples
from onnx2mcu.data.frames import as_inputs, frame_port, load_frames
from onnx2mcu.data.missing import looks_for_nan
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.ops import Suppress
from onnx2mcu.ir.types import INT8, INT16
from onnx2mcu.options import Options, state_names
from onnx2mcu.progress import Progress
from onnx2mcu.record import provenance
from onnx2mcu.report import describe
from onnx2mcu.samples import samples_for_all_ports


def _noted(model: Model, *notices: str) -> Model:
    return replace(model, notices=(*model.notices, *notices))


def _for_a_camera(model: Model, options: Options) -> Model:
    if options.boxes is not None:
        model = passes.with_boxes(model, passes.BoxHead.parse(options.boxes), options.max_boxes)
    require(
        options.max_boxes is None or any(isinstance(x.op, Suppress) for x in model.graph.nodes),
        "--max-boxes bounds a suppression, but the model has no NonMaxSuppression. Add --boxes.",
    )
    return model if options.frame is None else passes.with_image_last(model)


def _frame(model: Model, options: Options) -> Port | None:
    if options.frame is None:
        return None
    require(not options.streams, "--frame takes whole pictures, so --stream does not go with it.")
    return frame_port(model.inputs[passes.image_input(model)], options.frame, options.images)


def _calibration(
    model: Model, frame: Port | None, options: Options, progress: Progress
) -> Dataset | None:
    if options.calibration is None:
        return None
    path, optional = Path(options.calibration), [model.inputs[s.input].name for s in model.states]
    missing = looks_for_nan(model.graph)
    load = partial(
        load_samples,
        path,
        images=options.images,
        optional=optional,
        recordings=options.recordings,
        missing_values=missing,
        progress=progress,
    )
    return load_frames(load, [frame if frame and frame.name == x.name else x for x in model.inputs])


def _quantized(
    model: Model, dataset: Dataset | None, options: Options, progress: Progress
) -> quantize.Quantized:
    """The model in the types that were asked for."""
    if options.quantize in ("int8", "int16", "auto"):
        assert dataset is not None
        return quantize.quantize(
            _noted(model, *dataset.notices),
            samples_for_all_ports(model, as_inputs(dataset), progress),
            options.quantize,
            min_sqnr=options.min_sqnr,
            pins=options.pins,
            progress=progress,
        )
    if options.quantize is not None:
        dtype = INT8 if options.quantize == "weights-int8" else INT16
        model = quantize.quantize_weights(model, dtype)
    return quantize.Quantized(model, {}, None)


def compile_model(path: Path, name: str, options: Options, progress: Progress) -> Output:
    shapes = {key: tuple(dims) for key, dims in options.input_shapes.items()}
    loaded = frontend.load(
        path, shapes, options.input_values, options.max_boxes, kept_outputs=options.keep_outputs
    )
    states = [state_names(state, loaded.model) for state in options.states]
    model = _for_a_camera(passes.with_states(loaded.model, states), options)
    if options.channels_last:
        model = passes.with_channels_last(model)
    model = quantize.import_quantized(replace(model, graph=passes.prepare(model.graph)))
    streams = passes.streams_of(model, options.streams)
    passes.check_steps(model, streams)
    frame = _frame(model, options)
    dataset = _calibration(model, frame, options, progress)
    made = provenance(model, loaded.sha256, replace(options, name=name), dataset)
    result = _quantized(model, dataset, options, progress)
    if result.verdict is not None:
        made["quality"] = describe.quality(result.verdict)
    model = replace(result.model, graph=passes.finish(result.model.graph))
    if frame and frame.frame:
        model = _noted(passes.with_frame(model, frame), options.images.notice(frame.frame.source))
    model = passes.for_each_call(_noted(model, *quantize.float_islands(model)), streams)
    return generate(model, name, options, loaded.onnx, result.noise, made)
