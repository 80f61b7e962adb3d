"""Where each blind fault would first change a result: npufuzz sim audit_truth.py -- FAULTS RUN...

The model runs without the faults. It uses nothing of the audit, and finds modules in other ways:
by hooks on each module, by marks on autograd's graph, and by following a parameter's storage.
"""

import json
import sys

import audited_models
import blind_faults
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from npufuzz.sim import planting
from npufuzz.sim.calls import tensors_in
from npufuzz.sim.pipeline import TRANSFERS

faults = blind_faults.load(sys.argv[1])
kernels, first, stack, paths = set(), {}, [], {}
optimisers, temporaries = [], {}


def mark_graph(values, path):
    waiting = [
        each.grad_fn for each in torch.utils._pytree.tree_leaves(values) if torch.is_tensor(each)
    ]
    while waiting:
        if (node := waiting.pop()) is not None and "module" not in node.metadata:
            node.metadata["module"] = paths.get(getattr(node, "variable", None), path)
            waiting += (earlier for earlier, _ in node.next_functions)


def watched(model):
    for path, module in model.named_modules():
        path = path or type(model).__name__

        def enter(_, args, kwargs, path=path):
            mark_graph((args, kwargs), stack[-1] if stack else None)
            stack.append(path)

        module.register_forward_pre_hook(enter, with_kwargs=True)
        module.register_forward_hook(lambda _, __, output: mark_graph(output, stack.pop()))
        for parameter in module.parameters(recurse=False):
            paths.setdefault(parameter, path)
    return model


def note_optimiser(optimiser, *_):
    optimisers[:] = [optimiser]
    temporaries.clear()


def owner_of(call):
    for own, on_host in zip(call.origin.tensors(), call.tensors(), strict=True):
        for parameter, path in paths.items():
            state = optimisers[0].state.get(parameter, {}).values()
            if any(own is each for each in (parameter, parameter.grad, *state)):
                return path
        if path := temporaries.get(on_host.data_ptr()):
            return path
    return None


def in_an_optimiser():
    frame = sys._getframe()
    while frame and "/torch/optim/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def module_of(call):
    if stack:
        return stack[-1]
    if (node := torch._C._current_autograd_node()) is not None:
        return node.metadata.get("module")
    return owner_of(call) if in_an_optimiser() else None


def around(operator, kernel, prefix=""):
    def run(call):
        kernels.add(operator.family)
        hit = [
            place
            for place, fault in enumerate(faults)
            if fault.kernel == operator.family and place not in first and fault.is_triggered(call)
        ]
        result = kernel(call)
        right = next(tensors_in([result, *(call[name] for name in operator.written)]), None)
        if right is not None and optimisers and in_an_optimiser():
            temporaries[right.data_ptr()] = owner_of(call)
        for place in hit if right is not None and right.numel() else ():
            wrong = right.clone(memory_format=torch.contiguous_format)
            blind_faults.EFFECTS[faults[place].effect](wrong)
            if 0 not in blind_faults._spread(right) and not torch.equal(wrong, right):
                first[place] = {"module": module_of(call)}
        return result

    return kernel if prefix or operator.family in TRANSFERS else run


planting.with_faults = around
register_optimizer_step_pre_hook(note_optimiser)
build, run = audited_models.RUNS[sys.argv[2]]
audited_models.RUNS[sys.argv[2]] = lambda: watched(build()), run
audited_models.main(*sys.argv[2:])
print(json.dumps({"kernels": sorted(kernels), "first": first}))
