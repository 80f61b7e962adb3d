import numpy as np

WIDTHS = [15, 17]


class TestAmax:
    def test_half(self):
        shape_format = [[[np.float16, fmt, [2, width]], 1] for fmt in (0, 29) for width in WIDTHS]
        for item in shape_format:
            self.compare(item)

    def test_single(self):
        for dim in [0, 1]:
            shape_format = [[[np.float32, 2, [3, 4]], dim]]
            for item in shape_format:
                self.compare(item)
