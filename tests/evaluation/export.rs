//! `cluemap export`.

use std::fs;

use serde_json::Value;
use shards::synthetic::Sizes;

use crate::{Workspace, number};

#[test]
fn an_export_has_its_card_and_replaces_nothing_but_itself() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    workspace.train("run", "");
    workspace.crop("a.png", 0);
    workspace.succeed("export run --out model");
    let card = workspace.read("model/README.md");
    let acer = number(&workspace.succeed("eval run --maps 0")["acer"]);
    assert!(card.contains(&format!("ACER {:.2}%", 100.0 * acer)) && card.contains("| synthetic"), "{card}");
    let own_folder = workspace.path("").display().to_string();
    assert!(!card.contains(&own_folder) && !workspace.read("model/cluemap.json").contains(&own_folder));
    workspace.refuse("predict model a.png --maps maps", "--decoders");

    // The stored evaluation is for another threshold, so the card must not quote it.
    workspace.succeed("export run --out model --decoders --threshold 2");
    assert!(workspace.read("model/README.md").contains("4 of 4 attacks accepted"));
    let predictions = workspace.succeed("predict model a.png --maps maps");
    assert!(predictions["threshold"] == 2.0 && predictions["files"][0]["clue_map"].is_string());

    workspace.write("project/README.md", "mine");
    workspace.refuse("export run --out project", "README.md exists");
    assert_eq!(workspace.read("project/README.md"), "mine");

    // The last bytes are a decoder's, which `predict` does not keep and still checks.
    let weights = run_state::Run::open(workspace.path("run").to_str().unwrap())
        .unwrap()
        .record
        .best()
        .unwrap()
        .files
        .folder
        .clone();
    let weights = workspace.path(&format!("run/{weights}/weights.safetensors"));
    let mut bytes = fs::read(&weights).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(weights, bytes).unwrap();
    workspace.refuse("predict run a.png", "is corrupt");

    workspace.write("model/head.safetensors", "damaged");
    workspace.refuse("predict model a.png", "head.safetensors is missing or damaged");
    workspace.write("model/cluemap.json", r#"{"format": 2}"#);
    workspace.refuse("predict model a.png", "has format 2");
}

#[test]
fn exporting_again_keeps_whatever_the_user_has_changed() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 0 });
    workspace.train("run", "");
    let export = "export run --out model --no-test";
    workspace.succeed(export);
    for name in ["README.md", "config.json", "model.safetensors"] {
        let path = workspace.path(&format!("model/{name}"));
        let mut edited = fs::read(&path).unwrap();
        *edited.last_mut().unwrap() ^= 1;
        fs::write(&path, &edited).unwrap();
        workspace.refuse(export, &format!("{name} exists"));
        assert!(fs::read(&path).unwrap() == edited, "{name} has changed");
        fs::remove_file(path).unwrap();
        workspace.succeed(export);
    }

    // An export that was interrupted is finished by the same command.
    for name in ["model/README.md", "model/cluemap.json"] {
        fs::remove_file(workspace.path(name)).unwrap();
    }
    workspace.succeed(export);

    // An export of 0.2 has no checksum of its card.
    let mut package: Value = serde_json::from_str(&workspace.read("model/cluemap.json")).unwrap();
    package.as_object_mut().unwrap().remove("other_files");
    workspace.write("model/cluemap.json", package.to_string());
    workspace.write("model/README.md", "my card");
    workspace.succeed(export);
    assert_eq!(workspace.read("model/README.previous.md"), "my card");
    assert!(workspace.read("model/README.md").starts_with("# Face anti-spoofing model"));
}
