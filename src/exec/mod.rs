//! Leaves the shim out of `LD_PRELOAD` for a child that could not load it, where the loader would
//! print an error into the job's streams: another user's, one in a sandbox, or a 32-bit program.
//! Also for an `srun` that would let the shim replace a preload of the user's.
//!
//! Any other call goes on untouched. These functions run between `fork` or `vfork` and `exec`, and
//! in signal handlers, so all here is system calls and a little stack.

mod program;
mod variables;

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;

use fabwrap_record::{container, srun};

use crate::loader::{Call, Next, Outcome};
use crate::{environment, sys};
use program::Program;
use variables::Words;

export!(execve(call, next) => with_variables(call, next, Program::at, [0, 1, 2]));
export!(execvpe(call, next) => with_variables(call, next, Program::on_path, [0, 1, 2]));
export!(fexecve(call, next) => with_variables(call, next, Program::open_as, [0, 1, 2]));
export!(posix_spawn(call, next) => with_variables(call, next, Program::at, [1, 4, 5]));
export!(posix_spawnp(call, next) => with_variables(call, next, Program::on_path, [1, 4, 5]));
export!(execv(call, next) => with_array(call, next, Program::at, &next!(execve)));
export!(execvp(call, next) => with_array(call, next, Program::on_path, &next!(execvpe)));
export!(execl(call, next) => with_list(call, next, Program::at, &next!(execve), false));
export!(execle(call, next) => with_list(call, next, Program::at, &next!(execve), true));
export!(execlp(call, next) => with_list(call, next, Program::on_path, &next!(execvpe), false));
export!(system(_call, next) => with_shell(next));
export!(popen(_call, next) => with_shell(next));

/// Looks at the program that a call's word stands for. `None` if the call is bound to fail.
type Find = unsafe fn(usize) -> Option<Program>;
/// Any of the real functions. Spare arguments in registers do no harm.
type Start = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;

/// The positions are those of the program, the arguments and the variables.
unsafe fn with_variables(call: *mut Call, next: &Next, find: Find, at: [usize; 3]) -> Outcome {
    // SAFETY: the first six arguments are in registers, and the positions are the function's.
    unsafe {
        let mut words = [0, 1, 2, 3, 4, 5].map(|it| *Call::argument(call, it));
        let [program, arguments, variables] = at.map(|it| *Call::argument(call, it));
        let variables = Words::at(variables);
        if !must_drop_shim(find, program, Words::at(arguments).texts(), variables) {
            return Outcome::jump(next.address());
        }
        instead(next, next, variables, |variables| {
            *words.get_mut(at[2])? = variables;
            Some(words)
        })
    }
}

/// `general` is the function that takes variables too.
unsafe fn with_array(call: *mut Call, next: &Next, find: Find, general: &Next) -> Outcome {
    // SAFETY: these functions take a program and an array of arguments.
    unsafe {
        let [program, arguments] = [0, 1].map(|it| *Call::argument(call, it));
        let variables = Words::at(environment::current() as usize);
        if !must_drop_shim(find, program, Words::at(arguments).texts(), variables) {
            return Outcome::jump(next.address());
        }
        instead(next, general, variables, |variables| {
            Some([program, arguments, variables, 0, 0, 0])
        })
    }
}

unsafe fn with_list(
    call: *mut Call,
    next: &Next,
    find: Find,
    general: &Next,
    has_variables: bool,
) -> Outcome {
    // SAFETY: these functions take a program, then arguments up to a null, then perhaps variables.
    unsafe {
        let word = |position| *Call::argument(call, position);
        let arguments = (1..).map(word).take_while(|&it| it != 0);
        let count = arguments.clone().count();
        let variables = Words::at(match has_variables {
            true => word(count + 2),
            false => environment::current() as usize,
        });
        let text = |it: usize| CStr::from_ptr(it as *const c_char).to_bytes();
        let run = |array: &mut [u8]| {
            let array = array.as_mut_ptr().cast::<usize>();
            for (at, argument) in arguments.clone().enumerate() {
                array.add(at).write(argument);
            }
            Some(instead(next, general, variables, |variables| {
                Some([word(0), array as usize, variables, 0, 0, 0])
            }))
        };
        must_drop_shim(find, word(0), arguments.clone().map(text), variables)
            .then(|| sys::with_scratch((count + 1) * size_of::<usize>(), run))
            .flatten()
            .unwrap_or(Outcome::jump(next.address()))
    }
}

/// `system` and `popen` use the process's own environment. If the shim can no longer be loaded, it is
/// removed from that environment permanently.
unsafe fn with_shell(next: &Next) -> Outcome {
    // SAFETY: libc is about to read the same array.
    unsafe {
        let array = environment::current();
        let variables = Words::at(array as usize);
        if !variables::shims(variables).all(program::can_load)
            && let Some(copy) = variables::without_shim(variables)
        {
            copy.put_into(array);
        }
    }
    Outcome::jump(next.address())
}

unsafe fn must_drop_shim<'a>(
    find: Find,
    program: usize,
    arguments: impl Iterator<Item = &'a [u8]> + Clone,
    variables: Words<'a>,
) -> bool {
    // SAFETY: the word is the call's own.
    let find = |_| unsafe { find(program) };
    let program = variables::shims(variables).next().and_then(find);
    program.is_some_and(|program| {
        program == Program::Foreign
            || !variables::shims(variables).all(program::can_load)
            || srun::exports_a_preload(arguments.clone(), variables.texts())
            || container::is_entered_by(arguments, variables.texts())
    })
}

/// Calls `real` with the `words` that it takes for a copy of `variables` without the shim.
unsafe fn instead(
    next: &Next,
    real: &Next,
    variables: Words,
    words: impl FnOnce(usize) -> Option<[usize; 6]>,
) -> Outcome {
    let result = real.address().and_then(|real| {
        let copy = variables::without_shim(variables)?;
        // SAFETY: the words are valid for the function.
        let result = words(copy.start() as usize)
            .map(|[a, b, c, d, e, f]| unsafe { transmute::<usize, Start>(real)(a, b, c, d, e, f) });
        copy.free();
        result
    });
    match result {
        Some(result) => Outcome::returning(result as usize),
        None => Outcome::jump(next.address()),
    }
}
