from npufuzz.common.text.wording import call_text
from npufuzz.parent.importers.tables.instructions import Instructions
from npufuzz.parent.importers.tables.read import read_entries
from npufuzz.worker.builders.tables.cases import case_of


def cases(source, **instructions):
    entries = read_entries([str(source)], Instructions(**instructions))
    return [case_of(entry.content) for entry in entries]


def calls(source, **instructions):
    return list(map(call_text, cases(source, **instructions)))
