"""The catalogue's ops as calls of Paddle."""

from npufuzz.targets.frameworks.calls import Entry, Name, alike

P = Name("paddle")

TABLE: dict[str, Entry] = {
    "transfer": lambda input: input,
    **alike(P, "add abs sin cos tanh"),
    **alike(P, "sum mean cumsum", "keepdim", "dtype", dim="axis"),
}
