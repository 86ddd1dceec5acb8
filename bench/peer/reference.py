"""The model and its losses in PyTorch: what the Rust code must compute. Label 0 is live, 1 is spoof."""

import math
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

ENCODER = "swin_tiny_patch4_window7_224.ms_in1k"
# timm's names for some of cluemap's encoders, from each family.
ENCODERS = {
    "swin_t": ENCODER,
    "dinov2_s": "vit_small_patch14_dinov2",
    "dinov2_s_reg": "vit_small_patch14_reg4_dinov2",
    "mobilenetv4_s": "mobilenetv4_conv_small",
}
# The stem's channels, then each stage's channels, blocks and first stride.
DECODERS = {
    "paper": (64, ((128, 3, 1), (256, 4, 2), (1024, 6, 2))),
    "small": (32, ((32, 2, 1), (64, 2, 2), (256, 2, 2))),
}


def has_fast_bf16(device: str) -> bool:
    """False where bfloat16 would be emulated, which is about three times slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    present = {name for name, value in torch.cpu.get_capabilities().items() if value and "bf16" in name}
    # Intel's bf16 vector instructions are slower than its fp32 ones, so there it takes AMX.
    is_intel = "GenuineIntel" in Path("/proc/cpuinfo").read_text(encoding="utf-8")
    return "amx_bf16" in present if is_intel else bool(present)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        nn.init.zeros_(self.bn2.weight)  # each block starts as its shortcut
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs or stride != 1:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.shortcut(x))


class Decoder(nn.Module):
    """Encoder tokens [B, 7, 7, channels] to a clue map, which for the paper's decoder is [B, 224, 224]."""

    def __init__(self, size: str, channels: int) -> None:
        super().__init__()
        inputs, stages = DECODERS[size]
        self.stem = nn.Sequential(
            nn.Conv2d(channels // 64, inputs, 2, 2, bias=False), nn.BatchNorm2d(inputs), nn.ReLU()
        )
        blocks = []
        for outputs, count, stride in stages:
            for index in range(count):
                blocks.append(BasicBlock(inputs, outputs, stride if index == 0 else 1))
                inputs = outputs
        self.blocks = nn.Sequential(*blocks)
        # The map starts flat at 0.5, so the pixel loss decides which class is bright before the triplet loss can.
        self.readout = nn.Conv2d(inputs, inputs, 1)
        nn.init.zeros_(self.readout.weight)
        assert self.readout.bias is not None
        nn.init.constant_(self.readout.bias, 0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        # Both reshapes keep each token's values at its place in the face: 768 = 12*8*8 and 1024 = 32*32.
        planes = F.pixel_shuffle(tokens.permute(0, 3, 1, 2), 8)
        cells = self.readout(self.blocks(self.stem(planes)))
        return F.pixel_shuffle(cells, math.isqrt(self.readout.out_channels)).squeeze(1)


def grid(encoder: Any, images: Tensor, with_class_token: bool = True) -> Tensor:  # noqa: ANN401
    """A timm encoder's features as [B, 7, 7, channels], with a ViT's class token added to each cell."""
    features: Tensor = encoder.forward_features(images)
    if features.ndim == 3:
        patches = features[:, encoder.num_prefix_tokens :].transpose(1, 2)
        planes = torch.unflatten(patches, 2, (math.isqrt(patches.shape[2]), -1))
        if with_class_token:
            planes = planes + features[:, 0, :, None, None]
    else:
        planes = features.permute(0, 3, 1, 2) if getattr(encoder, "output_fmt", None) == "NHWC" else features
    return (planes if planes.shape[2] == 7 else F.adaptive_avg_pool2d(planes, 7)).permute(0, 2, 3, 1)


class ClueMapNet(nn.Module):
    def __init__(
        self,
        pretrained: bool = True,
        dropout: float = 0.2,
        drop_path: float = 0.1,
        encoder: str = "swin_t",
        decoder: str = "paper",
        blocks: int | None = None,
    ) -> None:
        """`blocks` cuts a ViT short."""
        super().__init__()
        size: dict[str, Any] = {"img_size": 224} if encoder.startswith("dinov2") else {}
        depth: dict[str, Any] = {"depth": blocks} if blocks else {}
        self.encoder: Any = timm.create_model(
            ENCODERS[encoder], pretrained, num_classes=0, drop_path_rate=drop_path, **size, **depth
        )
        if encoder.startswith("mobilenet"):
            # cluemap ends at the last feature map.
            self.encoder.conv_head = self.encoder.norm_head = nn.Identity()
        channels: Any = self.encoder.num_features
        self.standardise = nn.BatchNorm2d(channels) if blocks else None
        self.head = nn.Sequential(nn.Linear(channels, 256), nn.ReLU(), nn.Dropout(dropout), nn.Linear(256, 2))
        self.decoders = nn.ModuleList([Decoder(decoder, channels), Decoder(decoder, channels)])

    def forward(self, images: Tensor, lane: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns logits [B, 2], unit embeddings [B, channels] and clue maps [B, 2, side, side].

        BatchNorm takes its statistics over each `lane` images, or over all of them.
        """
        tokens = grid(self.encoder, images, with_class_token=self.standardise is None)
        if self.standardise is not None:
            planes = torch.split(tokens.permute(0, 3, 1, 2), lane or len(tokens))
            tokens = torch.cat([self.standardise(part) for part in planes]).permute(0, 2, 3, 1)
        embeddings = F.normalize(tokens.float().mean((1, 2)), dim=1)
        lanes = torch.split(tokens, lane or len(tokens))
        maps = torch.stack([torch.cat([decoder(part) for part in lanes]) for decoder in self.decoders], 1)
        # Unit vectors give logits too small to learn from at this learning rate, hence the scale.
        return self.head(embeddings * tokens.shape[3] ** 0.5).float(), embeddings, maps.float()


def focal(logits: Tensor, labels: Tensor, alpha: float = 0.75, gamma: float = 2.0) -> Tensor:
    log_p = -F.cross_entropy(logits, labels, reduction="none")
    weight = torch.where(labels == 1, alpha, 1 - alpha)
    return -(weight * (1 - log_p.exp()) ** gamma * log_p).mean()


def pixel(maps: Tensor, labels: Tensor) -> Tensor:
    return F.smooth_l1_loss(maps, labels.to(maps.dtype).view(-1, 1, 1, 1).expand_as(maps))


def map_points(maps: Tensor) -> Tensor:
    """Clue maps as triplet points: pooled to 7x7, and scaled so that the ideal live and spoof maps lie 1 apart."""
    return F.avg_pool2d(maps, maps.shape[-1] // 7).mean(1).flatten(1) / 7


def semi_hard_triplet(points: Tensor, labels: Tensor, margin: float = 0.5) -> Tensor:
    """Mean of d(a,p) - d(a,n) + margin over all triplets with d(a,p) < d(a,n) < d(a,p) + margin.

    d is the squared Euclidean distance. This is the definition, cubic in the batch on purpose.
    """
    norms = points.square().sum(1)
    distance = (norms[:, None] + norms[None, :] - 2 * points @ points.T).clamp_min(0)
    same = labels[:, None] == labels[None, :]
    positive = same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    gap = distance[:, None, :] - distance[:, :, None]  # [anchor, positive, negative]
    mined = positive[:, :, None] & ~same[:, None, :] & (gap > 0) & (gap < margin)
    return ((margin - gap) * mined).sum() / mined.sum().clamp_min(1)
