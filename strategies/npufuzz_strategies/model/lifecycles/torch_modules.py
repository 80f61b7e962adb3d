"""`lifecycle.module` on a torch device."""

from npufuzz_strategies.model.lifecycles.actions import Action, Table, literals, words
from npufuzz_strategies.model.lifecycles.options import FLOATS, ON_TORCH, PLACES

LAYERS = ("linear", "buffer", "scratch", "norm", "tied", "twice", "conv", "lazy")
"""The leaves of a tree. Each is the name of a helper that builds it."""

_WEIGHT = "weight = [*{model}.parameters()][{which}]\n"
_WHOLE = "is_whole({model})"

MODULES = Table(
    {
        "new": Action("{new_model} = tree({layers}, torch.{dtype}, {home}, {start})"),
        "move.to": Action("{model}.to({place}, non_blocking={non_blocking})", weight=2),
        "move.npu": Action("{model}.{npu}()", reference="{model}.to(device)", requires="shorthand"),
        "move.cpu": Action("{model}.cpu()"),
        "move.part": Action("{model}[0].to({place})"),
        "move.cast": Action("{model}.to({place}, torch.{dtype})", rounds=True),
        "move.empty": Action(
            "refill({model}.to_empty(device={place}), {start})",
            when="all(each.grad is None for each in {model}.parameters())",
        ),
        "cast.to": Action("{model}.to(torch.{dtype})", rounds=True, weight=2),
        "cast.half": Action("{model}.half()", requires="float16", rounds=True),
        "keep": Action("{new_x} = [*{model}.parameters()][{which}]"),
        "set_data.scaled": Action(_WEIGHT + "weight.data = weight.data * 2", rounds=True),
        "set_data.moved": Action(_WEIGHT + "weight.data = weight.data.to({place})"),
        "write": Action(_WEIGHT + "weight.data.add_(1)", rounds=True),
        "format": Action(
            _WEIGHT + "weight.data = torch_npu.npu_format_cast(weight.data.clone(), {format})",
            reference=_WEIGHT + "weight.data = places.in_private_format(weight.data)",
            weight=2,
        ),
        "requires_grad.all": Action("{model}.requires_grad_({flag})"),
        "requires_grad.one": Action(_WEIGHT + "weight.requires_grad = {flag}"),
        "register.call": Action(
            "{model}.register_buffer('extra', torch.ones(2, device={place}), persistent={flag})"
        ),
        "register.attribute": Action(
            "{model}.extra = torch.nn.Buffer(torch.ones(2, device={place}), persistent={flag})"
        ),
        "forward": Action("{new_x} = forward({model})", when=_WHOLE, runs_layers=True),
        "backward": Action(
            "forward({model}).sum().backward()", when=_WHOLE, runs_layers=True, weight=2
        ),
        "optimiser.sgd": Action(
            "{new_optimiser} = torch.optim.SGD({model}.parameters(), lr=0.125, momentum=0.5)"
        ),
        "optimiser.adam": Action(
            "{new_optimiser} = torch.optim.Adam({model}.parameters(), lr=0.25, eps=0.125)"
        ),
        "step": Action(
            "{optimiser}.step()",
            when="can_step({optimiser})",
            follows=("backward",),
            rounds=True,
            weight=3,
        ),
        "zero_grad.module": Action("{model}.zero_grad(set_to_none={flag})", follows=("backward",)),
        "zero_grad.optimiser": Action(
            "{optimiser}.zero_grad(set_to_none={flag})", follows=("backward",)
        ),
        "mode.eval": Action("{model}.eval()"),
        "mode.train": Action("{model}.train()", follows=("mode.eval",)),
        "state_dict": Action("{new_state} = {model}.state_dict()"),
        "load": Action(
            "{model}.load_state_dict({state}, strict=False, assign={assign})",
            when="can_load({model}, {state}, {assign})",
            follows=("new",),
            rounds=True,
            weight=3,
        ),
        "deepcopy.module": Action("{new_model} = copy.deepcopy({model})"),
        "deepcopy.state": Action("{new_state} = copy.deepcopy({state})"),
        "reload.module": Action(
            "{new_model} = reloaded({model}, {location})",
            reference="{new_model} = places.reloaded({model}, {location})",
        ),
        "reload.state": Action(
            "{new_state} = reloaded({state}, {location})",
            reference="{new_state} = places.reloaded({state}, {location})",
        ),
        "initialise": Action("first_call({model})", when="can_initialise({model})", weight=2),
    },
    {
        **ON_TORCH,
        "layers": {LAYERS[:1]: f"[{LAYERS[0]}]"},
        "dtype": words(*FLOATS),
        "home": {**PLACES, "meta": "'meta'"},
        "which": literals(0, -1),
        "assign": literals(False, True),
    },
)
