//! SIGTERM, Ctrl-C and a closed terminal (SIGHUP) as requests to end in good order.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

#[derive(Default)]
struct Flags {
    received: Arc<AtomicUsize>,
    terminate_kills: Arc<AtomicBool>,
    interrupt_kills: Arc<AtomicBool>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags::default();
    let register = || {
        let mut caught = vec![(SIGTERM, &flags.terminate_kills), (SIGINT, &flags.interrupt_kills)];
        if !is_under_nohup() {
            caught.push((SIGHUP, &flags.terminate_kills));
        }
        for (signal, kills) in caught {
            flag::register_conditional_default(signal, kills.clone())?;
            flag::register_usize(signal, flags.received.clone(), signal as usize)?;
        }
        flag::register(SIGINT, flags.interrupt_kills.clone())
    };
    register().expect("these signals can be caught");
    flags
});

/// While this lives, the signals are noted instead of ending the process. A second Ctrl-C still ends it.
pub struct Signals(());

impl Signals {
    pub fn catch() -> Signals {
        FLAGS.received.store(0, SeqCst);
        set_deadly(false);
        Signals(())
    }

    /// The number of the last signal.
    pub fn received(&self) -> Option<u8> {
        Some(FLAGS.received.load(SeqCst) as u8).filter(|&signal| signal != 0)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        set_deadly(true);
    }
}

fn set_deadly(deadly: bool) {
    FLAGS.terminate_kills.store(deadly, SeqCst);
    FLAGS.interrupt_kills.store(deadly, SeqCst);
}

/// `nohup` starts a command with SIGHUP ignored, so that it outlives its terminal. A handler would undo that.
fn is_under_nohup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads the current one into it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
