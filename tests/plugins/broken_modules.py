"""`Module.to` replaces every parameter that it moves, and SGD loses bfloat16 updates."""

import torch

move, step = torch.nn.Module.to, torch.optim.SGD.step


def replacing(model, *args, **kwargs):
    on_host = {id(each) for each in model.parameters() if each.device.type == "cpu"}
    move(model, *args, **kwargs)
    for layer in model.modules():
        for name, each in list(layer.named_parameters(recurse=False)):
            if id(each) in on_host and type(each) is torch.nn.Parameter and each.is_npu:
                setattr(layer, name, torch.nn.Parameter(each.data, each.requires_grad))
    return model


def forgetful(optimiser):
    weights = optimiser.param_groups[0]["params"]
    lost = [(w, w.detach().clone()) for w in weights if w.is_npu and w.dtype == torch.bfloat16]
    step(optimiser)
    for weight, old in lost:
        weight.data.copy_(old)


torch.nn.Module.to, torch.optim.SGD.step = replacing, forgetful
