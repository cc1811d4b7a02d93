"""`xlac.export` of PyTorch modules. These need `xlac[torch]`, which `make test-torch` installs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xlac

torch = pytest.importorskip("torch")
nn = torch.nn

BATCH, LENGTH = xlac.Dim("batch", 1, 4), xlac.Dim("length", 1, 20)
FLAGS = ["--buckets", "2", "--no-tf32"]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.project = nn.Embedding(30, 32), nn.Linear(32, 96)
        self.register_buffer("positions", torch.randn(20, 32))

    def forward(self, ids, scale=1.0, *, mask=None):
        x = nn.functional.layer_norm(self.words(ids) + self.positions[: ids.shape[1]], [32])
        q, k, v = self.project(x).view(*ids.shape, 3, 2, 16).permute(2, 0, 3, 1, 4)
        masked = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None, :])
        causal = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return {"states": nn.functional.gelu(masked) * scale, "mean": causal.mean(2) / ids.shape[1]}


def test_names_weights_and_sizes_are_kept(xlac_runtime, tmp_path):
    module, path = Encoder().eval(), tmp_path / "m.pjx"
    example = {"mask": torch.ones(1, 1, dtype=bool), "ids": torch.zeros(1, 1, dtype=int), "scale": 2.0}
    xlac.export(module, example, path, dynamic={0: BATCH, 1: LENGTH}, flags=FLAGS)
    model = xlac_runtime.Model(path)
    assert ([known.name for known in model.inputs], model.outputs) == (["ids", "mask"], ("states", "mean"))
    for shape in [(1, 1), (3, 7), (4, 20)]:
        ids, mask = torch.randint(30, shape), torch.rand(shape) < 0.7
        mask[0] = False
        results = model.run(ids=ids, mask=mask)
        for name, expected in module(ids, 2.0, mask=mask).items():
            assert_allclose(torch.from_dlpack(results[name]).cpu(), expected.detach(), atol=1e-5, strict=True)


def test_a_convolutional_network_takes_any_batch(xlac_runtime, tmp_path):
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(128, 16)).eval()
    xlac.export(module, [torch.zeros(1, 3, 8, 8)], tmp_path / "m.pjx", dynamic={0: BATCH}, flags=FLAGS)
    x = np.random.default_rng(0).normal(size=(3, 3, 8, 8)).astype("f")
    result = xlac_runtime.Model(tmp_path / "m.pjx")(x)["arr_0"]
    assert_allclose(result, module(torch.from_numpy(x)).detach(), atol=1e-5, strict=True)


def test_bad_modules_are_refused(tmp_path):
    path, example = tmp_path / "m.pjx", {"ids": torch.zeros(2, 3, dtype=int), "mask": torch.ones(2, 3, dtype=bool)}
    with pytest.raises(ValueError, match="training mode"):
        xlac.export(Encoder(), example, path)
    with pytest.raises(ValueError, match=r"axis 1 of '\w+' .* the module needs 2\.\.20"):
        xlac.export(Encoder().eval(), example, path, dynamic={1: xlac.Dim("length", 1, 21)})
    assert not path.exists()
