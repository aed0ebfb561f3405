//! The boundary. Every exported function runs inside `call`, which turns errors and panics into errno and a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use zf_client::Errno;

#[cfg(panic = "abort")]
compile_error!("a panic must unwind, or it would end the caller's process");

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Client(#[from] zf_client::Error),
    #[error(transparent)]
    Os(#[from] Errno),
    #[error("{0} is NULL")]
    Null(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a bug in libzerofs_fast: {0}")]
    Panic(String),
}

impl Error {
    fn errno(&self) -> Errno {
        match self {
            Self::Client(error) => error.errno(),
            Self::Os(errno) => *errno,
            Self::Null(_) | Self::Invalid(_) => Errno::INVAL,
            Self::Panic(_) => Errno::IO,
        }
    }

    fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::Panic(text.unwrap_or("it panicked").into())
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Returns what `work` does, or else `failed`.
pub(crate) fn call<T>(failed: T, work: impl FnOnce() -> Result<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::of_panic(payload)));
    result.unwrap_or_else(|error| {
        let (errno, message) = (error.errno(), CString::new(error.to_string()).unwrap_or_default());
        drop(error);
        // It fails in a destructor of a thread that is ending.
        let _ = MESSAGE.try_with(|last| last.replace(message));
        // SAFETY: this is the calling thread's own errno, which lives as long as the thread.
        unsafe { *libc::__errno_location() = errno.raw_os_error() };
        failed
    })
}

/// For the functions that return 0 or -1.
pub(crate) fn status<T>(work: impl FnOnce() -> Result<T>) -> c_int {
    call(-1, || work().map(|_| 0))
}

/// Describes this thread's last failure, often more exactly than errno. It is never NULL, and is valid until the next.
#[unsafe(no_mangle)]
pub extern "C" fn zf_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Like the exported functions, it would abort the process if a panic reached it.
    extern "C" fn has_a_bug(index: usize) -> c_int {
        status(|| Ok([0].as_slice()[index]))
    }

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(has_a_bug(1), -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
        let message = MESSAGE.take().into_string().unwrap();
        assert!(message.starts_with("a bug in libzerofs_fast: index out of bounds"), "{message}");
        assert_eq!(has_a_bug(0), 0);
    }
}
