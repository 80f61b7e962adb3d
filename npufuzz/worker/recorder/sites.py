"""Follow where a script is: its step, its module, its line, and which pass it is in."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from npufuzz.common.model.audit import Phase, Site
from npufuzz.common.protocol.audit_stream import Message, NewSite
from npufuzz.worker.execution.kernel_hooks import node_count, number_of, running_node
from npufuzz.worker.recorder.module_paths import ModulePaths
from npufuzz.worker.recorder.source_lines import Line, Lines, current_lines, line_text
from npufuzz_strategies.model.case import leaves

# More than a backward pass has.
_NODES_KEPT = 1 << 18
_Key = tuple[str | None, Line, Line, Phase]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.modules: list[tuple[str, Lines]] = []
        """Those that are running, each with the lines that called it."""
        self.optimising = False
        self.owner: str | None = None
        """In an optimiser: the module whose parameter was last seen."""
        self.nodes = node_count()
        self.made_at: dict[int, _Key] = {}
        """Where each of autograd's nodes was made."""


class Sites:
    """A step ends after an optimiser's, or when the module that opened it is called again."""

    def __init__(self, send: Callable[[Message], None], new_step: Callable[[], None]) -> None:
        self._send, self._new_step, self._paths = send, new_step, ModulePaths(send)
        self._thread, self._folder, self._lock = _Thread(), Path.cwd(), threading.Lock()
        self._made_at = self._thread.made_at
        """Of the thread that last made a node: a device's backward pass has a thread of its own."""
        self._numbers: dict[_Key, int] = {}
        self._owners: dict[int, str | None] = {}
        self._opener: Callable[[], Module | None] | None = None
        self._step_is_over = False
        self.known: list[Site] = []
        self.step = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter_module),
            register_module_forward_hook(self._leave_module, always_call=True),
            register_optimizer_step_pre_hook(self._enter_optimiser),
            register_optimizer_step_post_hook(self._leave_optimiser),
        ):
            yield

    @property
    def in_a_module(self) -> bool:
        return bool(self._thread.modules)

    def _enter_module(self, module: Module, _: object) -> None:
        stack = self._thread.modules
        if stack:
            path, lines = stack[-1]
            stack.append((self._paths.get(module) or path, current_lines(lines, entering=True)))
            return
        # A checkpoint calls its module again in the backward pass, and an optimiser its closure.
        if running_node() is None:
            if self._step_is_over or (self._opener and self._opener() is module):
                self._next_step()
            self._opener = self._opener or weakref.ref(module)
        stack.append((self._paths.of_outermost(module), current_lines()))

    def _leave_module(self, *_: object) -> None:
        del self._thread.modules[-1:]

    def _enter_optimiser(self, optimiser: Optimizer, *_: object) -> None:
        self._thread.optimising, self._thread.owner = True, None
        self._owners = {
            id(each): self._paths.get(parameter)
            for group in optimiser.param_groups
            for parameter in group["params"]
            for each in (parameter, parameter.grad, *optimiser.state.get(parameter, {}).values())
            if isinstance(each, torch.Tensor)
        }

    def _leave_optimiser(self, *_: object) -> None:
        self._thread.optimising, self._step_is_over, self._owners = False, True, {}

    def _next_step(self) -> None:
        self._new_step()
        self.step, self._opener, self._step_is_over = self.step + 1, None, False

    def note_view(self) -> None:
        """Its gradient is computed by kernels, which need its site."""
        if node_count() != self._thread.nodes:
            self._key(())

    def current(self, args: Sequence[Any]) -> int:
        """The site's place in `known`."""
        if self._step_is_over and not self._thread.optimising:
            self._next_step()
        key = self._key(args)
        if (number := self._numbers.get(key)) is None:
            module, own, library, phase = key
            own, library = (own, library) if own else (library, None)
            site = Site(
                module, line_text(own, self._folder), line_text(library, self._folder), phase
            )
            with self._lock:
                self.known.append(site)
                self._send(NewSite(number := len(self.known) - 1, site))
                self._numbers[key] = number
        return number

    def pass_on(self, args: Sequence[Any], result: Any) -> None:
        """In an optimiser, a result belongs to the same parameter as the operands."""
        if self._thread.optimising and result is not None:
            for item, each in enumerate(result) if type(result) is list else [(None, result)]:
                owner = self._thread.owner if item is None else self.module_of_item(args, item)
                self._owners[id(each)] = owner

    def module_of_item(self, lists: Sequence[Any], item: int) -> str | None:
        own = [each[item : item + 1] for each in lists if isinstance(each, list | tuple)]
        return self._owner_of(own) or next((path for path, _ in self._thread.modules[::-1]), None)

    def _owner_of(self, args: Sequence[Any]) -> str | None:
        """The module whose parameter an optimiser's call works on, if the operands show it."""
        return next(filter(None, (self._owners.get(id(each)) for each in leaves(args))), None)

    def _key(self, args: Sequence[Any]) -> _Key:
        thread, node = self._thread, running_node()
        key: _Key
        if thread.modules:
            path, lines = thread.modules[-1]
            key = path, *current_lines(lines), "forward" if node is None else "backward"
        elif node is not None:
            key = self._behind(node)
        elif thread.optimising and not torch.is_grad_enabled():
            thread.owner = self._owner_of(args) or thread.owner
            key = thread.owner, *current_lines(), "optimiser"
        else:
            key = None, *current_lines(), "forward"
        # Autograd makes an op's node before it calls the kernel.
        if (nodes := node_count()) != thread.nodes:
            for number in range(max(thread.nodes, nodes - _NODES_KEPT), nodes):
                thread.made_at[number % _NODES_KEPT] = key
            thread.nodes, self._made_at = nodes, thread.made_at
        return key

    def _behind(self, node: Any) -> _Key:
        if isinstance(parameter := getattr(node, "variable", None), torch.Tensor):
            return self._paths.get(parameter), *current_lines(), "backward"
        made_at = self._thread.made_at or self._made_at
        module, own, library, _ = made_at.get(number_of(node) % _NODES_KEPT, (None,) * 4)
        return module, own, library, "backward"
