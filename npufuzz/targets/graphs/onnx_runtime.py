"""ONNX Runtime, behind either of torch's two exporters."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

import torch

from npufuzz.errors import UsageError
from npufuzz.targets.graphs.route import NOT_EXCHANGED, Opened, Route, as_arrays
from npufuzz.targets.profile import Profile
from npufuzz.targets.protocol import RanOnHost
from npufuzz.targets.refusals import Refusals, also_broken

_SUFFIX = "ExecutionProvider"
_HOST = "CPUExecutionProvider"
_REFUSALS = Refusals(
    deliberate=r"Type Error: Type '\S+' of input parameter|^DispatchError|^Unsupported"
    r"|TorchExportError",
    # The exporter took the case, and wrote a model that the runtime cannot load.
    broken=also_broken(r"\[ONNXRuntimeError\]|INTERNAL ASSERT"),
    noise=r"\[ONNXRuntimeError\] : \d+ : |Name:'[^']*'|(?<=[Nn]ode) ?\([^)]*\)|\(node_\w+\)"
    r"|Non-zero status code returned while running |Status Message:|(\w+ )?onnxruntime::\S+\(.*?\)"
    r"|\[with .*?\]",
)


def export_with_dynamo(model: Any, examples: Any, dynamic: Any, settings: Any) -> Any:
    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) or None for axes in dynamic]
    program: Any = torch.onnx.export(
        model,
        examples,
        dynamo=True,
        input_names=[f"input{place}" for place in range(len(examples))],
        dynamic_shapes=shapes if any(dynamic) else None,
        verbose=False,
    )
    return load_in_onnxruntime(program.model_proto.SerializeToString(), settings)


def export_with_torchscript(model: Any, examples: Any, dynamic: Any, settings: Any) -> Any:
    import io

    file: Any = io.BytesIO()
    axes = {f"input{place}": list(each) for place, each in enumerate(dynamic)}
    torch.onnx.export(
        model,
        examples,
        file,
        dynamo=False,
        opset_version=20,
        input_names=list(axes),
        output_names=["output"],
        dynamic_axes={name: each for name, each in axes.items() if each},
    )
    return load_in_onnxruntime(file.getvalue(), settings)


def load_in_onnxruntime(data: bytes, settings: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    name = settings["provider"].removesuffix("ExecutionProvider") + "ExecutionProvider"
    provider = name, {key: value for key, value in settings.items() if key != "provider"}
    session = onnxruntime.InferenceSession(data, options, [provider], enable_fallback=False)
    # The exporter leaves out an input that the graph does not use.
    wanted = {each.name for each in session.get_inputs()}

    def run(*inputs: Any) -> Any:
        fed = {f"input{place}": array for place, array in enumerate(as_arrays(inputs))}
        results = session.run(None, {name: fed[name] for name in wanted})
        return [torch.tensor(result) for result in results]

    run.session = session  # type: ignore[attr-defined]
    return run


EXPORTERS = {"onnxruntime": export_with_dynamo, "onnxruntime-legacy": export_with_torchscript}


def open_onnxruntime(kind: str, wanted: str, options: Mapping[str, str]) -> Opened:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    available = {each.lower(): each for each in onnxruntime.get_available_providers()}
    if (
        provider := available.get(wanted.lower().removesuffix(_SUFFIX.lower()) + _SUFFIX.lower())
    ) is None:
        offered = ", ".join(each.removesuffix(_SUFFIX) for each in available.values())
        raise UsageError(
            f"this build of onnxruntime has no provider {wanted!r}, only {offered}: "
            "install the build that has it in its place"
        )
    if provider == _HOST and options:
        raise UsageError(f"the CPU provider takes no option {next(iter(options))!r}")
    if provider != _HOST and not hasattr(
        onnxruntime.InferenceSession, "get_provider_graph_assignment_info"
    ):
        raise UsageError("this onnxruntime cannot tell which provider ran a node: upgrade it")

    def convert(model: Any, examples: Any, dynamic: Any, settings: Any) -> Any:
        run = EXPORTERS[kind](model, examples, dynamic, settings)
        if provider != _HOST:
            _check_placement(run.session, provider)
        return run

    route = Route(
        convert=convert,
        settings={**options, "provider": provider},
        refusals=_REFUSALS,
        # In a batch, a case that was folded away would pass for one that the provider ran.
        batches=provider == _HOST,
    )
    packages = ("onnx", "onnxscript") if kind == "onnxruntime" else ("onnx",)
    versions = {name: importlib.metadata.version(name) for name in packages}
    profile = Profile(
        missing_dtypes=NOT_EXCHANGED,
        compiles="everything",
        case_timeout=30 if kind == "onnxruntime" else 10,
    )
    return Opened(route, provider, {"onnxruntime": onnxruntime.__version__, **versions}, profile)


def _check_placement(session: Any, provider: str) -> None:
    parts = session.get_provider_graph_assignment_info()
    if handed_back := [n for part in parts if part.ep_name != provider for n in part.get_nodes()]:
        raise RanOnHost(handed_back[0].op_type)
    if not parts:
        raise RanOnHost("the whole graph")
