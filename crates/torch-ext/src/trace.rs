//! Records the operators that some tensor code calls.

use std::ffi::{CStr, c_char, c_void};

use anyhow::Result;
use tch::Tensor;

use crate::error::Failure;

/// One call of an operator. It keeps its tensors alive, so no two of a trace share an [`identity`].
#[derive(Default)]
pub struct Call {
    /// Such as `aten::linear`.
    pub name: String,
    /// In the order of the operator's schema.
    pub arguments: Vec<Operand>,
    pub results: Vec<Operand>,
}

/// An argument or a result: one item, a list of them, or none for an option that is unset.
#[derive(Default)]
pub struct Operand {
    pub tensors: Vec<Tensor>,
    pub numbers: Vec<f64>,
}

#[repr(C)]
struct Listener {
    calls: *mut c_void,
    call: unsafe extern "C" fn(*mut c_void, *const c_char),
    operand: unsafe extern "C" fn(*mut c_void, bool),
    tensor: unsafe extern "C" fn(*mut c_void, *mut c_void),
    number: unsafe extern "C" fn(*mut c_void, f64),
}

unsafe extern "C" {
    fn cluemap_trace_begin(listener: &Listener) -> Failure;
    safe fn cluemap_trace_end() -> Failure;
    fn cluemap_tensor_identity(tensor: *const c_void) -> usize;
}

/// What `body` gives, and the operators that it called on this thread.
pub fn trace<T>(body: impl FnOnce() -> T) -> Result<(T, Vec<Call>)> {
    struct Listening;
    impl Drop for Listening {
        fn drop(&mut self) {
            let _ = cluemap_trace_end().check();
        }
    }

    let mut calls = Vec::<Call>::new();
    let listener = Listener { calls: (&raw mut calls).cast(), call, operand, tensor, number };
    // SAFETY: the bridge hands `calls` to the four functions below alone, and only until `listening` is dropped.
    unsafe { cluemap_trace_begin(&listener) }.check()?;
    let listening = Listening;
    let result = body();
    drop(listening);
    Ok((result, calls))
}

/// The same for all handles of one tensor, and another for each view of it.
pub fn identity(tensor: &Tensor) -> usize {
    // SAFETY: tch's pointer is to an `at::Tensor`.
    unsafe { cluemap_tensor_identity(tensor.as_ptr().cast()) }
}

unsafe extern "C" fn call(calls: *mut c_void, name: *const c_char) {
    // SAFETY: the bridge passes the list of `trace` and a C string.
    let (calls, name) = unsafe { (&mut *calls.cast::<Vec<Call>>(), CStr::from_ptr(name)) };
    calls.push(Call { name: name.to_string_lossy().into_owned(), ..Call::default() });
}

unsafe extern "C" fn operand(calls: *mut c_void, is_result: bool) {
    // SAFETY: the bridge passes the list of `trace`.
    let call = unsafe { last_call(calls) };
    if is_result { &mut call.results } else { &mut call.arguments }.push(Operand::default());
}

unsafe extern "C" fn tensor(calls: *mut c_void, tensor: *mut c_void) {
    // SAFETY: the bridge passes the list of `trace`, and an `at::Tensor`.
    unsafe { last_call(calls).last_operand().tensors.push(Tensor::clone_from_ptr(tensor.cast())) };
}

unsafe extern "C" fn number(calls: *mut c_void, number: f64) {
    // SAFETY: the bridge passes the list of `trace`.
    unsafe { last_call(calls) }.last_operand().numbers.push(number);
}

/// # Safety
/// `calls` must be the list of a trace that is under way.
unsafe fn last_call<'a>(calls: *mut c_void) -> &'a mut Call {
    // SAFETY: the caller's promise.
    unsafe { &mut *calls.cast::<Vec<Call>>() }.last_mut().expect("a call comes before its operands")
}

impl Call {
    fn last_operand(&mut self) -> &mut Operand {
        self.results.last_mut().or(self.arguments.last_mut()).expect("an operand comes before its items")
    }
}
