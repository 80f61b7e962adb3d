"""A folder of case files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from npufuzz.common.model.errors import UsageError
from npufuzz.parent.corpus.case_file import CaseFile, read_case_file
from npufuzz.parent.corpus.files import (
    DamagedFile,
    WriteError,
    any_case,
    changing,
    write_atomically,
)


@dataclass
class Loaded:
    files: list[CaseFile] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each names a file or an ID that could not be read, and why."""

    def find(self, prefix: str) -> CaseFile:
        wanted = prefix.strip().lower()
        found = [f for f in self.files if wanted and any(i.startswith(wanted) for i in f.ids)]
        if len(found) > 1:
            names = ", ".join(f"{file.id} ({file.case.op})" for file in found)
            raise UsageError(f"the ID {prefix!r} is ambiguous: it could be {names}")
        if not found:
            unread = "".join(f"\n  could not read {problem}" for problem in self.problems)
            raise UsageError(f"no file or stored case is called {prefix!r}{unread}")
        return found[0]


def files_under(folder: Path, *patterns: str) -> list[Path]:
    found = (path for pattern in patterns for path in folder.rglob(any_case(pattern)))
    return sorted(path for path in found if not path.name.startswith("."))


def load(paths: Iterable[Path]) -> Loaded:
    loaded = Loaded()
    by_id: dict[str, CaseFile] = {}
    for path in paths:
        try:
            file = read_case_file(path)
        except DamagedFile as error:
            # Another run may have just replaced it with a smaller case.
            if path.exists() or path.is_symlink():
                loaded.problems.append(str(error))
        else:
            by_id[file.id] = _joined(by_id[file.id], file) if file.id in by_id else file
    loaded.files = list(by_id.values())
    return loaded


def _joined(first: CaseFile, second: CaseFile) -> CaseFile:
    former = tuple(dict.fromkeys([*first.former_ids, *second.former_ids]))
    return replace(first, seen={**first.seen, **second.seen}, former_ids=former)


class Corpus:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"the corpus {folder} is not a folder")
        self.folder = folder

    def holds(self, path: Path | None) -> bool:
        return path is not None and path.resolve().is_relative_to(self.folder.resolve())

    def load(self) -> Loaded:
        loaded = load(files_under(self.folder, "*.json"))
        # A run that was killed between writing a smaller case and deleting its source leaves both.
        replaced = {(i, target) for f in loaded.files for i in f.former_ids for target in f.seen}
        loaded.files = [
            file
            for file in loaded.files
            if not file.seen
            or any(
                (file.id, t) not in replaced or r.conditions is not None
                for t, r in file.seen.items()
            )
        ]
        return loaded

    def select(self, names: Sequence[str]) -> Loaded:
        """The cases named by files, folders or IDs. No names means the whole corpus."""
        if not names:
            return self.load()
        selected, whole, chosen = Loaded(), None, set[str]()
        for name in names:
            if (path := Path(name)).exists():
                part = Corpus(path).load() if path.is_dir() else load([path])
            else:
                whole = whole or self.load()
                try:
                    part = Loaded([whole.find(name)])
                except UsageError as error:
                    part = Loaded([], [str(error)])
            selected.files += [file for file in part.files if file.id not in chosen]
            chosen.update(file.id for file in part.files)
            selected.problems += part.problems
        return selected

    def one(self, name: str) -> CaseFile:
        return read_case_file(Path(name)) if Path(name).is_file() else self.load().find(name)

    def save(self, file: CaseFile, target: str, replacing: Path | None = None) -> Path:
        """Write the case, then withdraw the target's record from the file that it replaces."""
        path = self.folder / f"{file.case.op}-{file.id}.json"
        # On some file systems, the two spellings are one file.
        if replacing is not None and str(replacing).lower() == str(path).lower():
            path = replacing
        with changing(self.folder):
            if path.exists():
                try:
                    file = _joined(read_case_file(path), file)
                except DamagedFile as error:
                    raise WriteError(f"not overwriting {error}") from None
            write_atomically(path, file.text())
            if replacing is not None and replacing != path:
                _withdraw(replacing, target)
        return path

    def withdraw(self, path: Path, target: str) -> None:
        with changing(self.folder):
            _withdraw(path, target)


def _withdraw(path: Path, target: str) -> None:
    try:
        file = read_case_file(path)
    except DamagedFile:
        return  # It is gone, or someone has damaged it: leave it alone.
    others = {key: record for key, record in file.seen.items() if key != target}
    if others:
        write_atomically(path, replace(file, seen=others).text())
    else:
        path.unlink()
