//! Scores crops for the Python package, in a process of its own. So libtorch, with our allocator and threads, stays out
//! of a program that may have its own PyTorch.
//!
//! It first prints a line of JSON about the model. Each request is a length in 8 bytes and that many bytes of crops. The
//! answer is their scores and then any clue maps, in f32. All numbers are little-endian.

use std::io::{BufRead, Read, Write};

use anyhow::Result;
use cli::commands::scorer::Args;
use inference::deploy::Model;

pub fn run(args: Args) -> Result<()> {
    // An interrupt is for the Python program. This one ends when that closes the pipe.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let model = Model::open(&args.run, args.machine.machine(), args.maps, &args.threshold.rule(), &|_, _| {})?;
    let mut requests = std::io::stdin().lock();
    let mut answers = std::io::stdout().lock();
    writeln!(answers, "{}", serde_json::to_string(&model.facts)?)?;
    let mut pixels = Vec::new();
    while !requests.fill_buf()?.is_empty() {
        let mut length = [0; 8];
        requests.read_exact(&mut length)?;
        pixels.resize(u64::from_le_bytes(length) as usize, 0);
        requests.read_exact(&mut pixels)?;
        let scored = model.score(&pixels)?;
        answers.write_all(&Vec::from_iter(scored.scores.iter().chain(&scored.maps).flat_map(|it| it.to_le_bytes())))?;
        answers.flush()?;
    }
    Ok(())
}
