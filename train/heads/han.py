"""Hypergraph Attention Networks (Kim et al. 2020), as we read the paper: `docs/heads.md` lists what is our own.

    node       X = the mean vector of its words;  optionally X += MLP([A_in X; A_out X]), adjacency row-normalised
    hyperedge  Y = the mean of its nodes
    attention  A_g = softmax over all pairs (j, k) of w_g' (relu(U Yq_j) * relu(V Yi_k)), for each glimpse g
    BAN        z_g = sum_jk A_g[j, k] relu(U' Yq_j) * relu(V' Yi_k)
    MFB        the same without the ReLUs, five times as wide, summed in fives, signed square root, L2 norm
    answer     p = sigmoid(W relu(W' [mean_j relu(W'' Yq_j); z_symbolic; z_visual]))

The visual branch is the same attention with the regions in the place of the image's hyperedges.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from regionfeat.data.manifests.schemas import Sizes
from regionfeat.data.setting_types import Share
from regionfeat.train.batch import PADDING, Batch, Graphs
from regionfeat.train.heads.base import Head, Output
from regionfeat.train.heads.layers import Dropout, linear, masked_softmax, unit_scale
from regionfeat.train.settings import Recipe, Settings, Width, WordCount

MFB_FACTORS = 5


@dataclass(frozen=True)
class HanSettings(Settings):
    recipe = Recipe("adamax", batch_size=256, epochs=13, learning_rate=2e-3, decay="linear")
    small_data_recipe = Recipe("adam", batch_size=64, epochs=10, learning_rate=1e-3, decay="linear")
    uses_graphs = True

    most_words: WordCount = 30
    width: Width = 512
    glimpses: Annotated[int, Meta(ge=1, le=32)] = 2
    dropout: Share = 0.3
    input_dropout: Share = 0.1
    fusion: Literal["ban", "mfb"] = "ban"
    message_passing: bool = False
    visual: bool = True

    @property
    def uses_regions(self) -> bool:
        return self.visual and not self.blind


class BilinearAttention(nn.Module):
    """Attends to pairs of a question's hyperedges and an image's items, without forming a vector for each pair."""

    def __init__(self, settings: HanSettings, question_width: int, image_width: int) -> None:
        super().__init__()
        self.mfb = settings.fusion == "mfb"
        self.widths = [settings.width, settings.width * (MFB_FACTORS if self.mfb else 1)]  # of keys and of values
        self.question, self.image = (linear(width, sum(self.widths)) for width in (question_width, image_width))
        self.glimpses = nn.Parameter(torch.randn(settings.glimpses, 1, settings.width) / settings.width**0.5)

    def forward(
        self, words: Tensor, graphs: Graphs, items: Tensor, mask: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """Word nodes, (real words, E), and items, (I, K, D), give (B, G H) and the attention, (B, G, S, K)."""
        question_keys, question_values = self._split(_project_hyperedges(self.question, words, graphs, batch))
        image_keys, image_values = (half.index_select(0, batch.image_of) for half in self._split(self.image(items)))

        probes = (question_keys[:, None] * self.glimpses).flatten(1, 2)  # (B, G S, H)
        pairs = graphs.mask[:, None, :, None] & mask[batch.image_of][:, None, None, :]  # (B, 1, S, K)
        scores = (probes @ image_keys.mT).view(len(probes), len(self.glimpses), -1)
        attention = masked_softmax(scores, pairs.flatten(2)).unflatten(2, pairs.shape[2:])
        gathered = (attention.flatten(1, 2) @ image_values).unflatten(1, attention.shape[1:3])  # (B, G, S, H)
        fused = (gathered * question_values[:, None]).sum(dim=2)
        if self.mfb:
            pooled = fused.unflatten(2, (-1, MFB_FACTORS)).sum(dim=3)
            fused = unit_scale(pooled * (pooled.abs() + 1e-6).rsqrt())
        return fused.flatten(1), attention

    def _split(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = projected.split(self.widths, dim=-1)
        return keys.relu(), values if self.mfb else values.relu()


class Han(Head):
    defaults = HanSettings()

    def __init__(self, settings: HanSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, words = settings.width, sizes.word_width
        self.messages = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * words, words), nn.ReLU(), nn.Linear(words, words))
            for _ in range(2 if settings.message_passing else 0)  # for the question, and for the image
        )
        self.input_dropout = Dropout(settings.input_dropout)
        self.summary = linear(words, width)
        self.symbolic = BilinearAttention(settings, words, words)
        self.visual = BilinearAttention(settings, words, sizes.features) if settings.visual else None
        self.joint = linear(width * (1 + settings.glimpses * (1 + settings.visual)), 4 * width)
        self.dropout = Dropout(settings.dropout)
        self.classifier = nn.Linear(4 * width, sizes.answers)

    def forward(self, batch: Batch) -> Output:
        question, image = batch.question_graphs, batch.image_graphs
        assert question is not None
        assert image is not None
        words = self.input_dropout(batch.real_words(self._nodes(question, 0)))  # (real words, E)
        hyperedges = self.input_dropout(unit_scale(image.members @ self._nodes(image, 1)))  # (I, S, E)

        shares = question.mask / question.mask.sum(dim=1, keepdim=True, dtype=words.dtype)
        summary = (shares[:, None] @ _project_hyperedges(self.summary, words, question, batch).relu())[:, 0]
        symbolic, pairs = self.symbolic(words, question, hyperedges, image.mask, batch)
        parts, attention = [summary, symbolic], {"hyperedge pairs": pairs}
        if self.visual:
            regions = self.input_dropout(unit_scale(batch.regions))
            visual, pairs = self.visual(words, question, regions, batch.region_mask, batch)
            parts.append(visual)
            attention |= {"hyperedge-region pairs": pairs, "regions": pairs.sum(dim=2).mean(dim=1)}
        return Output(self.classifier(self.dropout(self.joint(torch.cat(parts, dim=1)).relu())), attention)

    def _nodes(self, graphs: Graphs, side: int) -> Tensor:
        """(G, N, E)."""
        names = graphs.nodes.flatten(0, 1)
        nodes = functional.embedding_bag(names, self.embedding.weight, mode="mean", padding_idx=PADDING)
        nodes = unit_scale(nodes).unflatten(0, graphs.nodes.shape[:2])
        if not self.messages:
            return nodes
        flat = nodes.flatten(0, 1)
        sources, targets = (graphs.edges[:, :1] * nodes.shape[1] + graphs.edges[:, 1:]).T
        neighbours = [_neighbour_mean(flat, sources, targets), _neighbour_mean(flat, targets, sources)]
        return nodes + self.messages[side](torch.cat(neighbours, dim=1)).view_as(nodes)


def _neighbour_mean(nodes: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
    totals = torch.zeros_like(nodes).index_add_(0, receivers, nodes.index_select(0, senders))
    counts = nodes.new_zeros(len(nodes), 1).index_add_(0, receivers, nodes.new_ones(len(receivers), 1))
    return totals / counts.clamp(min=1)


def _project_hyperedges(layer: nn.Linear, words: Tensor, graphs: Graphs, batch: Batch) -> Tensor:
    """(B, S, outputs). A linear map commutes with a mean, and a question has fewer words than hyperedges."""
    return torch.baddbmm(layer.bias, graphs.members, batch.pad_words(functional.linear(words, layer.weight)))
