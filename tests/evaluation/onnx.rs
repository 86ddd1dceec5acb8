//! `cluemap export --onnx` under onnxruntime, and the exported encoder under timm.

use std::process::Command;

use serde_json::Value;
use shards::synthetic::Sizes;

use crate::{Workspace, number};

const CROPS: usize = 4;

/// For each export, what onnxruntime and its check for phones make of it. timm must load every weight of its encoder,
/// and give the same scores with its classifier.
const INSPECT: &str = "
import json, logging, sys
from pathlib import Path
import numpy as np, onnx, onnxruntime, safetensors.torch, timm, torch, torch.nn.functional as F
from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model
from PIL import Image
from reference import grid

def scores_under_timm(encoder, head):
    mean, deviation = (torch.tensor(encoder.pretrained_cfg[key]) for key in ['mean', 'std'])
    images = ((torch.tensor(crops) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    if not hasattr(encoder, 'forward_features'):
        encoder.forward_features = lambda images: encoder(images)[-1]
    is_cut = 'standardise.weight' in head
    mean = grid(encoder, images, with_class_token=not is_cut).mean((1, 2))
    if is_cut:
        mean = F.batch_norm(mean, *(head[f'standardise.{key}'] for key in ['running_mean', 'running_var', 'weight', 'bias']))
    hidden = F.linear(F.normalize(mean) * mean.shape[1] ** 0.5, head['head.0.weight'], head['head.0.bias']).relu()
    return F.linear(hidden, head['head.3.weight'], head['head.3.bias']).softmax(1)[:, 1].tolist()

class Verdicts(logging.Handler):
    def emit(self, record):
        verdicts.append(record.getMessage())
logger = logging.Logger('phones', logging.INFO)
logger.addHandler(Verdicts())

crops = np.stack([Image.open(path) for path in sorted(Path('test').iterdir())])
for name in sys.argv[1:]:
    path = Path(name, 'model.onnx')
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    verdicts = []
    analyze_model(path, logger=logger)
    encoder = timm.create_model(f'local-dir:{name}', pretrained=True).eval()
    loaded = encoder.state_dict()
    assert all(loaded[key].equal(value) for key, value in safetensors.torch.load_file(f'{name}/model.safetensors').items())
    head = safetensors.torch.load_file(f'{name}/head.safetensors')
    print(json.dumps({
        'timm': scores_under_timm(encoder, head) if 'head.0.weight' in head else None,
        'scores': session.run(['scores'], {'crops': crops})[0].tolist(),
        'alone': session.run(['scores'], {'crops': crops[:1]})[0].item(),
        'metadata': session.get_modelmeta().custom_metadata_map,
        'phones': [ep for ep in ['NNAPI', 'CoreML NeuralNetwork', 'CoreML MLProgram']
                   if any(f'with {ep} ' in line and line.endswith('YES') for line in verdicts)],
    }))
";

fn workspace(sizes: Sizes) -> Workspace {
    let workspace = Workspace::with_data(sizes);
    (0..CROPS).for_each(|number| workspace.crop(&format!("test/{number}.png"), number));
    workspace
}

fn inspect(workspace: &Workspace, models: &[&str]) -> Option<Vec<Value>> {
    let mut command = Command::new(testkit::python()?);
    command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/bench/peer"));
    let output = command.args(["-c", INSPECT]).args(models).current_dir(workspace.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect())
}

fn assert_scores_as_predict(workspace: &Workspace, model: &str, found: &Value, tolerance: f64) {
    let predictions = workspace.succeed(&format!("predict {model} test"));
    let expected = Vec::from_iter((0..CROPS).map(|crop| number(&predictions["files"][crop]["score"])));
    for (crop, score) in expected.iter().enumerate() {
        assert!((number(&found["scores"][crop]) - score).abs() < tolerance, "{model}: {found} is not {expected:?}");
        let under_timm = found["timm"][crop].as_f64();
        assert!(under_timm.is_none_or(|it| (it - score).abs() < 1e-4), "{model}: {found} is not {expected:?}");
    }
    assert!((number(&found["alone"]) - expected[0]).abs() < tolerance, "{model}");
    assert!(expected.iter().any(|score| (score - expected[0]).abs() > 10.0 * tolerance), "{model}: {expected:?}");
}

#[test]
fn every_family_and_kind_of_score_is_the_same_under_onnxruntime() {
    let workspace = workspace(Sizes { train: 64, dev: 8, test: 0 });
    let kinds = [
        ("classifier", "", false),
        ("maps", "loss.ce=0 loss.triplet=0", true),
        ("centres", "loss.ce=0 loss.pixel=0", false),
        ("map-centres", "loss.ce=0 loss.pixel=0 loss.triplet_on=maps init_from=maps-run", true),
        ("adapted-vit", "model.encoder=vit_nano model.lora=4 optimizer.rate=0.01", false),
        ("vit-maps", "model.encoder=vit_nano loss.ce=0 loss.triplet=0 epochs=3", true),
        ("registers", "model.encoder=dinov2_s_reg model.blocks=1 model.freeze=1", false),
        ("clip", "model.encoder=clip_b32 model.blocks=1 model.freeze=1", false),
        ("mobilenet", "model.encoder=mobilenetv4_s loss.pixel=0 epochs=5", false),
    ];
    for (name, settings, has_decoders) in kinds {
        workspace.train(
            &format!("{name}-run"),
            &String::from_iter(settings.split_whitespace().map(|it| format!(" --set {it}"))),
        );
        let exported = workspace.succeed(&format!("export {name}-run --out {name} --onnx --no-test"));
        assert_eq!(exported["has_decoders"], has_decoders);
        let head = std::fs::read(workspace.path(&format!("{name}/head.safetensors"))).unwrap();
        assert_eq!(String::from_utf8_lossy(&head).contains("decoders.0."), has_decoders);
    }
    let names = kinds.map(|kind| kind.0);
    let Some(found) = inspect(&workspace, &names) else { return };
    assert_eq!(found.len(), names.len());
    for (name, found) in names.iter().zip(&found) {
        assert_scores_as_predict(&workspace, name, found, 1e-4);
        let package: Value = serde_json::from_str(&workspace.read(&format!("{name}/cluemap.json"))).unwrap();
        for key in ["threshold", "preprocessing"] {
            assert_eq!(serde_json::from_str::<Value>(found["metadata"][key].as_str().unwrap()).unwrap(), package[key]);
        }
    }
}

#[test]
fn the_mobile_model_suits_phones_in_fp32_and_in_int8() {
    let workspace = workspace(Sizes { train: 64, dev: 16, test: 16 });
    workspace.train("teacher", "--set epochs=8");
    let job = "--preset mobile --set model.weights=random --set precision=fp32 --set batch.global=8 --set epochs=12";
    workspace.refuse(&format!("train --data data --out run {job}"), "distill.from=RUN");
    workspace.succeed(&format!("train --data data --out run {job} --set distill.from=teacher --set eval.anchor=null"));
    workspace.succeed("export run --out fp32 --onnx");
    let int8 = &workspace.succeed("export run --out int8 --int8")["onnx"];
    let size = |name: &str| workspace.path(name).join("model.onnx").metadata().unwrap().len();
    assert!(size("fp32") < 4_000_000 && 2 * size("int8") < size("fp32"));
    let cost = &int8["costs"][1];
    assert!(cost["split"] == "test" && cost["int8"]["eer"] == cost["fp32"]["eer"], "{int8}");
    assert!(workspace.read("int8/README.md").contains("its own threshold"));

    let Some(found) = inspect(&workspace, &["fp32", "int8"]) else { return };
    assert_scores_as_predict(&workspace, "fp32", &found[0], 1e-4);
    assert_scores_as_predict(&workspace, "int8", &found[1], 0.03);
    assert_eq!(found[0]["phones"].as_array().unwrap().len(), 3, "{}", found[0]);
    assert_eq!(found[1]["phones"][0], "NNAPI");
    let threshold = |found: &Value| found["metadata"]["threshold"].as_str().unwrap().parse::<f64>().unwrap();
    assert!(threshold(&found[1]) == int8["threshold"] && threshold(&found[1]) != threshold(&found[0]));
}

#[test]
fn int8_needs_the_dev_data_and_no_stale_model_is_left_behind() {
    let workspace = workspace(Sizes { train: 64, dev: 16, test: 0 });
    workspace.train("run", "--set epochs=4");
    assert_eq!(workspace.succeed("export run --out model --int8 --threshold 0.25")["onnx"]["threshold"], 0.25);
    if let Some(found) = inspect(&workspace, &["model"]) {
        assert_scores_as_predict(&workspace, "model", &found[0], 0.03);
    }
    workspace.succeed("export run --out model");
    assert!(!workspace.path("model/model.onnx").exists());

    std::fs::remove_dir_all(workspace.path("data")).unwrap();
    workspace.refuse("export run --out model --int8", "calibrated on the run's dev samples");
    workspace.write("model/model.onnx", "mine");
    workspace.refuse("export run --out model --onnx", "model.onnx exists");
    workspace.succeed("export run --out other --onnx");
}
