"""The place of a script's call, in words."""

from npufuzz.common.model.audit import Site

_PHASES = {"forward": "", "backward": " (backward)", "optimiser": " (optimiser)"}


def kernel_text(kernel: str) -> str:
    """`add_` for `aten::add_.Tensor`."""
    return kernel.removeprefix("aten::").partition(".")[0]


def call_place_text(kernel: str, site: Site, step: int) -> str:
    module = f" in {site.module}" if site.module else ""
    return f"{kernel_text(kernel)}{module}{_PHASES[site.phase]}, at step {step}"


def source_text(site: Site) -> str:
    return ", through ".join(filter(None, (site.source, site.library_source)))


def place_text(kernel: str, site: Site, step: int) -> str:
    return ", from ".join(filter(None, (call_place_text(kernel, site, step), source_text(site))))
