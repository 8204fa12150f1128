import gzip
import os
import pickle
import random
from collections import OrderedDict

import numpy as np
import pytest
import torch

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.pickles import read_pickle


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "labels").write_bytes(content)
        return read_pickle(tmp_path / "labels")

    return load


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_arrays_and_tensors_come_back(load, protocol, pack):
    plain = [
        {"a": (1, 2.5, None, True)},
        OrderedDict(b="他"),
        {1},
        b"\xff",
        b"",
        np.int64(3),
        np.float32(0.5),
        np.str_("x"),
    ]
    grid = np.arange(12).reshape(3, 4)
    arrays = [grid, grid.T, grid[:, 1::2], grid.astype(">f4"), grid > 3, np.array(["ab"]), np.ones((600, 1024))]
    table = torch.arange(24.0).reshape(4, 6)
    tensors = [table, table.T, table[1:3, 2::2], table[0, 3], table[:0], torch.nn.Parameter(table)]
    tensors += [table.to(kind) for kind in (torch.half, torch.bfloat16, torch.double, torch.long, torch.bool)]
    read = load(pack(pickle.dumps([plain, arrays, tensors], protocol)))
    assert read[0] == plain
    for found, expected in zip(read[1] + read[2], arrays + tensors, strict=True):
        assert isinstance(found, np.ndarray)
        assert found.tolist() == expected.tolist()


def test_arrays_from_numpy_1(load):
    assert load(pickle.dumps(np.arange(3), 3).replace(b"numpy._core", b"numpy.core")).tolist() == [0, 1, 2]


def test_no_code_runs(load, tmp_path):
    mark = tmp_path / "ran"
    direct = Call(os.mkdir, str(mark))
    for payload in (
        direct,
        Call(eval, f"open({str(mark)!r}, 'w')"),
        Call(torch.storage._load_from_bytes, pickle.dumps(direct, 2)),  # torch would unpickle this in full
        Call(pickle.loads, pickle.dumps(direct)),
        np.array([direct]),
    ):
        with pytest.raises(UserError, match=r"labels: .*and only .* are read"):
            load(gzip.compress(pickle.dumps([{"sign": payload}])))
        assert not mark.exists()


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(0, (4,), (9,)), (3, (2,), (1,)), (0, (2,), (-1,)), (-1, (1,), (1,)), (0, (10**9,), (0,))],
)
def test_a_tensor_cannot_reach_outside_its_storage(load, offset, shape, strides):
    rebuild, (storage, *_) = torch.ones(4).__reduce_ex__(3)
    assert load(pickle.dumps(Call(rebuild, storage, 1, (3,), (1,)))).tolist() == [1, 1, 1]
    with pytest.raises(UserError):
        load(pickle.dumps(Call(rebuild, storage, offset, shape, strides)))


def test_damage_anywhere_gives_a_message_or_the_same_data(load):
    content = gzip.compress(pickle.dumps([{"name": "a", "sign": torch.ones(2, 2)}], 3))
    for size in range(0, len(content), 3):
        with pytest.raises(UserError, match="cut short"):
            load(content[:size])
    draw = random.Random(0)
    for _ in range(100):
        damaged = bytearray(content)
        damaged[draw.randrange(10, len(content))] ^= 1 << draw.randrange(8)
        try:
            [entry] = load(bytes(damaged))
        except UserError:
            continue
        assert (entry["name"], entry["sign"].tolist()) == ("a", [[1, 1], [1, 1]])


def test_the_limit_on_unpacked_size(load, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.storage.limits.MAX_UNPACKED", 1 << 20)
    for content in (bytes(3 << 20), [bytes(1024) for _ in range(3000)]):
        with pytest.raises(UserError, match="unpacks to more than the limit of 1 MiB"):
            load(gzip.compress(pickle.dumps(content)))
    noise = random.Random(0).randbytes(3 << 20)
    assert load(gzip.compress(pickle.dumps(noise), 1)) == noise
