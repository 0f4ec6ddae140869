"""A long training holds no more at its end than after its first epochs."""

import gc

import lightning.pytorch as pl
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader, TensorDataset

import hybridqnn as hq
from hybridqnn import training


class Census(pl.Callback):
    """Counts Python's objects and the bytes of its tensors at the end of two epochs."""

    def __init__(self, *epochs):
        self.epochs, self.counts = epochs, []

    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch in self.epochs:
            gc.collect()
            alive = gc.get_objects()
            tensors = (each for each in alive if type(each) is torch.Tensor and each.layout is torch.strided)
            self.counts.append((len(alive), sum(each.nbytes for each in tensors)))


def test_a_thousand_steps_with_callbacks(tmp_path):
    torch.manual_seed(0)
    circuit = hq.templates.hardware_efficient(2, 2, encoding="reupload")
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.1, trainable=True)))
    x, census = torch.rand(100, 2), Census(3, 19)
    monitors = training.QFIMMonitor(), training.GradientVarianceMonitor()
    trainer = pl.Trainer(
        max_epochs=20,
        callbacks=[
            *monitors,
            training.NaturalGradientCallback(refresh_every=10),
            training.NoiseSchedule(),
            census,
        ],
        logger=TensorBoardLogger(tmp_path),
        accelerator="cpu",
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(training.Classifier(layer), DataLoader(TensorDataset(x, (x[:, 0] > 0.5).long()), 2))
    (objects, n_bytes), (objects_after, n_bytes_after) = census.counts
    assert trainer.global_step == 1000
    assert (
        objects_after - objects < 800 and n_bytes_after - n_bytes < 800
    )  # less than one for each step between
