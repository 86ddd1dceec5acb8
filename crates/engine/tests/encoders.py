"""Writes what timm's encoders compute, for encoders.rs: python encoders.py FOLDER NAME,TIMM_NAME,SIDE,WEIGHTS..."""

import copy
import sys
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).parents[3] / "bench/peer"))
from reference import grid

IMAGES = 4


def save(path, tensors):
    save_file({name: value.detach().contiguous() for name, value in tensors.items()}, path)


def randomise(model):
    for name, value in model.named_parameters():
        if value.ndim == 1 and name.endswith(("weight", "gamma")):
            value.uniform_(0.5, 1.0)
        elif value.ndim == 1:
            # With this bias few ReLUs have an input near zero, where rounding would switch a gradient on or off.
            value.normal_(2.5 if "bn" in name else 0, 0.2)


def write(folder, name, timm_name, side, weights):
    torch.manual_seed(0)
    size = {} if "mobilenet" in timm_name else {"img_size": int(side)}
    model = timm.create_model(timm_name, pretrained=weights == "hub", num_classes=0, drop_path_rate=0, **size)
    if weights == "hub":
        (folder / f"{name}.weights").symlink_to(hf_hub_download(f"timm/{timm_name}", "model.safetensors"))
    else:
        with torch.no_grad():
            randomise(model)
        save(folder / f"{name}.weights", model.state_dict())
    colours = torch.rand(IMAGES, 1, 1, 3) * 127
    pixels = (torch.rand(IMAGES, int(side), int(side), 3) * 128 + colours).to(torch.uint8)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    images = ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)

    with torch.no_grad():
        expected = {"pixels": pixels, "scored": grid(model.eval(), images)}
        if "mobilenet" in timm_name:
            exact = copy.deepcopy(model).double().train()
            expected["trained_in_fp64"] = grid(exact, images.double()).float()
    trained = grid(model.train(), images)
    incoming = torch.randn_like(trained)
    trained.backward(incoming)
    gradients = {f"encoder.{key}": value.grad for key, value in model.named_parameters() if value.grad is not None}
    save(folder / f"{name}.expected", expected | {"trained": trained, "incoming": incoming} | gradients)


for case in sys.argv[2:]:
    write(Path(sys.argv[1]), *case.split(","))
