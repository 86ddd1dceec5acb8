//! Compiles a GPU kernel's source for the CPU, against `cpp/emulator.h`.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use regex::{Captures, Regex};
use torch_ext::kernel::Source;

/// The path of a shared library, as a C string. Libraries are kept, and compiled again when their source changes.
pub fn compile(source: &Source) -> Vec<u8> {
    let text = format!(
        r#"{}
        namespace kernel {{ {} }}
        extern "C" void run(void** arguments, const unsigned* grid, unsigned threads, unsigned shared_bytes) {{
          emulator::run(kernel::{name}, arguments, grid, threads, shared_bytes);
        }}
        extern "C" unsigned written() {{ return emulator::written(kernel::{name}); }}"#,
        include_str!("../cpp/emulator.h"),
        for_the_cpu(source.text),
        name = source.name,
    );
    let file = Path::new(env!("OUT_DIR")).join(source.name).with_extension("cpp");
    let library = file.with_extension("so");
    if !library.exists() || std::fs::read_to_string(&file).is_ok_and(|kept| kept != text) {
        // One compiler at a time keeps the memory small.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap();
        let _ = std::fs::remove_file(&library);
        std::fs::write(&file, text).unwrap();
        let options = ["-std=c++20", "-Og", "-fno-strict-aliasing", "-fPIC", "-shared", "-w", "-o"];
        let status = Command::new("c++").args(options).arg(&library).arg(&file).status().unwrap();
        assert!(status.success(), "{} does not compile", file.display());
    }
    format!("{}\0", library.display()).into_bytes()
}

/// Rewrites the two things that no macro can: inline assembly, and the declaration of shared memory.
fn for_the_cpu(text: &str) -> String {
    let assembly = Regex::new(r#"asm (?:volatile)?\("([\w.]+)(.*?)(?: |"memory")\);"#).unwrap();
    let operand = Regex::new(r#""=?[a-z]"\(([^)]*)\)"#).unwrap();
    let text = assembly.replace_all(text, |found: &Captures| {
        let operands: Vec<&str> = operand.captures_iter(&found[2]).map(|it| it.extract::<1>().1[0]).collect();
        format!("ptx::{}({});", found[1].replace('.', "_"), operands.join(", "))
    });
    let shared = Regex::new(r"extern __shared__ __align__\(\d+\) char (\w+)\[\];").unwrap();
    shared.replace_all(&text, "char* const $1 = shared_memory;").into_owned()
}
