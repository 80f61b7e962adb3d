"""The catalogue's ops as calls of MindSpore."""

from npufuzz.targets.frameworks.calls import Entry, Name, alike

MS = Name("mindspore")

TABLE: dict[str, Entry] = {
    "transfer": lambda input: input,
    **alike(MS.ops, "add abs sin cos tanh"),
    **alike(MS.ops, "sum", "dim", "keepdim", "dtype"),
}
