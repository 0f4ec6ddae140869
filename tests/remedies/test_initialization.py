import pytest
import torch

import hybridqnn as hq
from hybridqnn.training import HybridClassifier


@pytest.mark.parametrize("encoding", ["angle", "reupload", "amplitude"])
def test_identity_blocks_start_at_the_encoded_state_with_free_weights(encoding):
    block = hq.templates.strongly_entangling(3, 2, encoding=encoding, n_inputs=3)
    circuit, init = hq.identity_blocks(block, 2)
    layer = hq.QuantumLayer(circuit, init=init).double()
    x = torch.rand(4, 3, dtype=torch.float64)
    bare = hq.Circuit(3)
    features = bare.inputs(3)
    if encoding == "amplitude":
        bare.amplitude_encode(features)
    else:
        bare.ry(features[0], 0).ry(features[1], 1).ry(features[2], 2)
    torch.testing.assert_close(layer.density_matrix(x), hq.QuantumLayer(bare).double().density_matrix(x))
    assert len(layer.weight) == 4 * block.n_weights and layer.weight.std() > 1
    layer(x).sum().backward()
    forward, backward = layer.weight.grad.view(2, 2, -1).unbind(1)
    torch.testing.assert_close(forward, -backward)  # moving both alike keeps the identity
    assert forward.abs().max() > 0.01


def test_both_starts_keep_a_gradient_that_uniform_weights_lose():
    def mean_square(circuit, init):
        layer = hq.QuantumLayer(circuit, hq.Projector("0" * 8))
        draws = [torch.rand(len(layer.weight)) * 2 * torch.pi for _ in range(8)]
        weights = torch.stack([init(each) if init else each for each in draws]).requires_grad_()
        layer(torch.full((8,), 0.5), weight=weights).sum().backward()
        return weights.grad.square().mean()

    deep = hq.templates.hardware_efficient(8, 8, encoding="angle")
    plateau = mean_square(deep, None)
    assert mean_square(deep, hq.small_angles(deep)) > 100 * plateau
    blocks = hq.identity_blocks(hq.templates.hardware_efficient(8, 1, encoding="angle"), 4)
    assert mean_square(*blocks) > 100 * plateau


def test_small_angles_shrink_with_the_depth():
    circuit = hq.templates.hardware_efficient(10, 50)
    weights = hq.QuantumLayer(circuit, init=hq.small_angles(circuit, spread=0.3)).weight
    assert weights.std().item() == pytest.approx(0.3 / 10, rel=0.1)


def test_presets_name_them():
    layer = HybridClassifier(4, 3, n_layers=4, init="identity_blocks").network.quantum
    torch.testing.assert_close(layer(x := torch.rand(2, 4)), x.cos())
    assert len(layer.weight) == 32
    assert HybridClassifier(4, 3, init="small_angles").network.quantum.weight.abs().max() < 1.2


def test_what_cannot_be_undone_is_refused():
    circuit = hq.templates.hardware_efficient(1, 1)
    with pytest.raises(ValueError, match="not unitary"):
        hq.identity_blocks(hq.Circuit(1).append(circuit).channel(hq.BitFlip(0.1), 0).append(circuit))
    with pytest.raises(ValueError, match="needs a gate with a weight"):
        hq.small_angles(hq.Circuit(1).h(0))
