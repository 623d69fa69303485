//! Python frames, and what is said when there are none.

use std::fs;
use std::process::Command;

use fabwrap_testing::needs::installed;
use fabwrap_testing::wait::wait_until;

use crate::target::*;

const SCRIPT: &str = "
import ctypes, os, threading, time
ctypes.CDLL(None).prctl(0x59616D61, os.getppid())  # PR_SET_PTRACER
def load():
    print('ready', flush=True)
    time.sleep(1000)
def train():
    loader = threading.Thread(target=load)
    loader.start()
    loader.join()
train()
";

#[test]
fn each_thread_gets_its_python_frames() {
    if !installed(&["python3"]) {
        return;
    }
    let target = Target::spawn(Command::new("python3").args(["-c", SCRIPT]));
    wait_until("both threads wait where they should", || {
        let stacks = target.stacks(1);
        let frames = [0, 1].map(|index| stacks.threads[index].python.as_ref().unwrap());
        let is_at = |index: usize, function, line| {
            let mut frames = frames[index].iter();
            frames.any(|f| f.function.as_deref() == Some(function) && f.line == Some(line))
        };
        is_at(0, "train", 10) && is_at(1, "load", 6)
    });
}

#[test]
fn a_program_that_only_looks_like_python_keeps_its_native_frames() {
    let mut program = build("shapes.c", "-O2");
    let python = program.sandbox.path("python3.12");
    fs::rename(&program.path, &python).unwrap();
    program.path = python;
    let target = Target::spawn(Command::new(&program.path).arg("plain")).settled("S");
    let stacks = target.stacks(1);
    assert_problem(&stacks, "no Python frames: ");
    assert!(stacks.threads[0].python.is_none() && !stacks.threads[0].samples.is_empty());
}
