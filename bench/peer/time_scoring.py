"""The peers of `cluemap eval` and `cluemap predict`: the reference's encoder and head under inference_mode.

    python bench/peer/time_scoring.py [--device cuda] [--fused-attention] [--batch 32] [--compiled]
    python bench/peer/time_scoring.py --predict EXPORT DETECTOR IMAGE

The first times batches of random images. The second scores one file with OpenCV's detector; time it from outside.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from reference import ENCODER, has_fast_bf16
from timm.layers.config import set_fused_attn
from torch import Tensor, nn

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
WARMUP, BATCHES = 2, 5


def build() -> nn.ModuleDict:
    head = nn.Sequential(nn.Linear(768, 256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 2))
    return nn.ModuleDict({"encoder": timm.create_model(ENCODER, num_classes=0), "head": head}).eval()


def score(model: nn.ModuleDict, images: Tensor) -> Tensor:
    embeddings = F.normalize(model["encoder"](images).float(), dim=1)
    scores: Tensor = model["head"]((embeddings * 768**0.5).to(images.dtype)).softmax(1)[:, 1]
    return scores


def time_batches(device: str, batch: int, is_compiled: bool) -> None:
    # Weights in bfloat16 are faster than autocast, which would cast them again for every batch.
    kind = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    model = build().to(device, kind)
    images = torch.randn(batch, 224, 224, 3, device=device, dtype=kind).permute(0, 3, 1, 2)
    run = torch.compile(score) if is_compiled else score
    seconds = []
    for _ in range(WARMUP + BATCHES):
        start = time.perf_counter()
        run(model, images).cpu()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"images_per_second": batch / statistics.median(seconds[WARMUP:])}))


def predict(export: Path, detector: Path, file: Path) -> None:
    import cv2
    from crop_faces import crop
    from safetensors.torch import load_file

    image = cv2.imread(str(file))
    assert image is not None, f"cannot read {file}"
    _, faces = cv2.FaceDetectorYN.create(str(detector), "", image.shape[1::-1], 0.5, 0.5).detect(image)
    face = cv2.cvtColor(crop(image, max(faces, key=lambda found: found[2] * found[3])), cv2.COLOR_BGR2RGB)
    model = build()
    encoder = {f"encoder.{name}": value for name, value in load_file(export / "model.safetensors").items()}
    model.load_state_dict(encoder | load_file(export / "head.safetensors"))
    images = ((torch.from_numpy(face) / 255 - MEAN) / DEVIATION).permute(2, 0, 1)[None]
    print(json.dumps({"score": score(model, images).item()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--fused-attention", action="store_true")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--predict", nargs=3, type=Path, metavar=("EXPORT", "DETECTOR", "IMAGE"))
    args = parser.parse_args()
    set_fused_attn(args.fused_attention, experimental=args.fused_attention)
    with torch.inference_mode():
        if args.predict:
            predict(*args.predict)
        else:
            time_batches(args.device, args.batch, args.compiled)


if __name__ == "__main__":
    main()
