//! `cluemap eval`, `predict`, `export` and `study`, driven as users drive them.

mod browser;
mod calibration;
mod card;
mod comparing;
mod crops;
mod domains;
mod eval;
mod export;
mod leaks;
mod onnx;
mod predict;
mod python;
mod report;
mod score_files;
mod study;
mod suspects;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use shards::Split;
use shards::synthetic::{self, Sizes};
use tempfile::TempDir;

/// Settings under which a run takes a second or so.
const QUICK: &str = "--preset tiny --set batch.global=8 --set batch.micro=8 --set epochs=1";

/// A temporary folder that commands run in.
struct Workspace {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Workspace {
    fn new() -> Workspace {
        Workspace { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    /// With a synthetic data set at `data`.
    fn with_data(sizes: Sizes) -> Workspace {
        let workspace = Workspace::new();
        synthetic::write(workspace.path("data").to_str().unwrap(), sizes).unwrap();
        workspace
    }

    /// The path of a file, whose folder is made.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// Writes one of the synthetic test split's crops as an image.
    fn crop(&self, name: &str, number: usize) {
        shards::crop::picture(&synthetic::crop(Split::Test, number)).save(self.path(name)).unwrap();
    }

    /// Prepares synthetic crops from a list with a `camera` column, whose people are apart from those of other sets.
    fn prepare(&self, name: &str, first: usize, cameras: &[&str], options: &str) {
        let mut list = "path,label,subject,split,camera\n".to_owned();
        for row in 0..48 {
            let number = first + row;
            let split = ["train", "train", "dev", "test"][row / 12];
            let label = ["live", "spoof"][number % 2];
            self.crop(&format!("{name}-files/{number}.png"), number);
            list += &format!("{number}.png,{label},p{},{split},{}\n", number / 4, cameras[row / 2 % cameras.len()]);
        }
        self.write(&format!("{name}-files/list.csv"), list);
        self.succeed(&format!("prepare {name}-files/list.csv --cropped --keep camera --out {name} {options}"));
    }

    /// Prepares the synthetic test split's crops with these numbers, as `[train, dev, test]`.
    fn prepare_crops(&self, name: &str, splits: [Range<usize>; 3], extension: &str) {
        let mut list = "path,label,subject,split\n".to_owned();
        for (split, numbers) in Split::ALL.into_iter().zip(splits) {
            for number in numbers {
                let file = format!("{split}-{number}.{extension}");
                self.crop(&format!("{name}-files/{file}"), number);
                list += &format!("{file},{},{split}-{},{split}\n", ["live", "spoof"][number % 2], number / 4);
            }
        }
        self.write(&format!("{name}-files/list.csv"), list);
        self.succeed(&format!("prepare {name}-files/list.csv --cropped --out {name}"));
    }

    /// `arguments` are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cluemap"));
        command.args(arguments.split_whitespace()).arg("--json").current_dir(self.folder.path());
        command.envs(self.variables.clone());
        command
    }

    fn succeed(&self, arguments: &str) -> Value {
        let (stdout, _) = self.exit_with(0, arguments);
        serde_json::from_slice(&stdout).unwrap()
    }

    /// What a command prints without `--json`.
    fn text(&self, arguments: &str) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cluemap"));
        let output = command.args(arguments.split_whitespace()).current_dir(self.folder.path()).output().unwrap();
        assert!(output.status.success(), "`{arguments}`: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn refuse(&self, arguments: &str, expected: &str) {
        let (_, message) = self.exit_with(2, arguments);
        assert!(message.contains(expected), "`{arguments}` does not say {expected:?}: {message}");
    }

    fn exit_with(&self, code: i32, arguments: &str) -> (Vec<u8>, String) {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(code), "`{arguments}`: {message}");
        (output.stdout, message)
    }

    fn train(&self, out: &str, settings: &str) -> Value {
        self.succeed(&format!("train --data data --out {out} {QUICK} {settings}"))
    }

    /// The scores that `eval` wrote into a folder, by source.
    fn scores(&self, folder: &str) -> BTreeMap<String, f64> {
        let pair = |cells: Vec<&str>| (cells[0].to_owned(), cells[3].parse().unwrap());
        self.read(&format!("{folder}/scores.csv")).lines().skip(1).map(|line| pair(line.split(',').collect())).collect()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
