"""The parent can name the case of a worker that has died."""

from npufuzz.common.protocol.progress import Progress
from npufuzz_strategies.model.case import Tensor
from tests.support import one_step


def test_a_batch_of_any_size_is_noted_and_a_smaller_one_replaces_it(tmp_path):
    progress = Progress(tmp_path / "cases")
    for count in (2_000_000, 1):
        case = one_step("abs", {"input": Tensor((count,), "float32", (0.5,) * count)})
        progress.note_cases([case])
        assert progress.case_at(0) == case
