"""Learning curves for TensorBoard, where it is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from regionfeat.data.manifests.run_files import CURVES


def write_curves(run: Path, epoch: dict[str, Any]) -> None:
    if not find_spec("tensorboard"):
        return
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run may repeat an epoch, and the earlier record of it is then hidden.
    with SummaryWriter(str(run / CURVES), purge_step=epoch["step"]) as writer:
        for name in ("loss", "val_accuracy", "val_cider"):
            if name in epoch:
                writer.add_scalar(name, epoch[name], epoch["step"])
