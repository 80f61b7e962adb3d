"""What all the targets of a run share."""

from dataclasses import dataclass, field

from npufuzz.parent.corpus.acceptances import Acceptances
from npufuzz.parent.corpus.files import WriteError
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.summary.clock import Clock
from npufuzz.parent.summary.events import Listener, Note, Starting
from npufuzz.parent.summary.run import Summary


@dataclass(frozen=True)
class RunContext:
    clock: Clock
    summary: Summary
    emit: Listener
    acceptances: Acceptances = field(default_factory=Acceptances)
    save_to: Corpus | None = None

    def note(self, text: str) -> None:
        self.summary.notes.append(text)
        self.emit(Note(text))

    def starting(self, stage: str) -> None:
        self.emit(Starting(stage))

    def not_saved(self, error: WriteError) -> None:
        self.problem(f"{error}; findings are printed, but not saved")

    def problem(self, text: str) -> None:
        if text not in self.summary.problems:
            self.summary.problems.append(text)
