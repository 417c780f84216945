import numpy as np

from edge.importers.tflite.schema import read_model
from edge.verification.references import LiteRT
from tests.importers.tflite.test_models import counting_loop
from tests.importers.tflite.writer import const


def test_results_of_a_loop_that_nothing_reads_are_not_shown(tmp_path):
    """LiteRT may leave them unwritten, as in the loops of Keras's recurrent layers."""
    (model := tmp_path / "loop.tflite").write_bytes(counting_loop(const(5)).content())
    main = read_model(model)[0]
    results = [main.slots[number].name for number in main.operators[0].outputs]
    feeds = {main.slots[number].name: np.ones(4, "float32") for number in main.inputs}
    assert list(LiteRT(model, results[:2], results[2:]).run(feeds)) == results[:2]
