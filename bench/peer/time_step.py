"""Times PyTorch's training step with a preset's model and losses.

    python time_step.py --mode tuned [--device cuda] [--batch 32] [--preset finetune] [--encoder dinov2_s]
    torchrun --master-addr 127.0.0.1 --nproc-per-node 2 time_step.py --mode tuned --batch 16

plain: float32 as most research code is written. tuned: channels-last, fused Adam, and bfloat16 where
the hardware has it. compiled: tuned under torch.compile, with CUDA graphs on a GPU. On a CPU, preload
tcmalloc. Time with and without fused attention, and keep the faster.
"""

import argparse
import json
import os
import resource
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as dist_fn
import torch.nn.functional as F
from reference import ENCODERS, ClueMapNet, has_fast_bf16, map_points, pixel, semi_hard_triplet
from timm.layers.config import set_fused_attn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mode", choices=["plain", "tuned", "compiled"], default="tuned")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--preset", choices=["paper", "finetune", "recommended"], default="paper")
    parser.add_argument("--encoder", choices=list(ENCODERS), default="swin_t", help="`recommended` has its own")
    parser.add_argument("--batch", type=int, default=32, help="images per process")
    parser.add_argument("--fused-attention", action="store_true")
    parser.add_argument("--warmup", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5)
    args = parser.parse_args()
    tuned, cuda = args.mode != "plain", args.device == "cuda"
    bf16 = tuned and has_fast_bf16(args.device)
    world = int(os.environ.get("WORLD_SIZE", "1"))

    if cuda:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
        torch.backends.cudnn.benchmark = True
    set_fused_attn(args.fused_attention, experimental=args.fused_attention)
    layout = torch.channels_last if tuned else torch.contiguous_format
    is_paper = args.preset == "paper"
    is_frozen = args.preset == "recommended"
    model: Any
    if is_frozen:
        model = ClueMapNet(pretrained=False, drop_path=0, encoder="dinov2_s_reg", decoder="small", blocks=6)
        model.encoder.requires_grad_(False)
    else:
        model = ClueMapNet(pretrained=False, encoder=args.encoder, decoder="paper" if is_paper else "small")
    model = model.to(args.device).to(memory_format=layout)
    adam = torch.optim.Adam if is_paper else torch.optim.AdamW
    optimizer = adam(model.parameters(), 1e-4, weight_decay=5e-4, fused=tuned or None)
    if world > 1:
        dist.init_process_group("nccl" if cuda else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if args.mode == "compiled":
        model = torch.compile(model, mode="reduce-overhead" if cuda else None)

    images = torch.randn(args.batch, 3, 224, 224, device=args.device).contiguous(memory_format=layout)
    labels = (torch.arange(args.batch, device=args.device) % 3 > 0).long()
    seconds = []
    for _ in range(args.warmup + args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(args.device, torch.bfloat16, enabled=bf16):
            logits, _, maps = model(images)
        loss = F.cross_entropy(logits, labels) + pixel(maps, labels)
        if not is_frozen:
            points = map_points(maps)
            if world > 1:
                points = torch.cat(dist_fn.all_gather(points))  # type: ignore[no-untyped-call]
            loss = loss + semi_hard_triplet(points, labels.repeat(world))
        torch.autograd.backward(loss)
        if not is_paper:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)

    if os.environ.get("RANK", "0") == "0":
        result = vars(args) | {
            "torch": torch.__version__,
            "precision": "bf16" if bf16 else "fp32",
            "processes": world,
            "images_per_second": round(world * args.batch / statistics.median(seconds[args.warmup :]), 2),
            "first_step_seconds": round(seconds[0], 1),
            "peak_host_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
        }
        if cuda:
            result["peak_device_gib"] = round(torch.cuda.max_memory_reserved() / 2**30, 1)
        print(json.dumps(result))
    if world > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
