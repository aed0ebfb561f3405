//! How a call is made: without the GIL, open to signals, and with its error as an `OSError`.

use std::cell::RefCell;
use std::path::Path;

use pyo3::exceptions::PyOSError;
use pyo3::import_exception;
use pyo3::prelude::*;
use zf_client::Error;

import_exception!(zerofs_fast._errors, LockLostError);
import_exception!(zerofs_fast._errors, OutcomeUnknownError);
import_exception!(zerofs_fast._errors, StaleHandleError);
import_exception!(zerofs_fast._errors, WritesLostError);

thread_local! {
    /// What a signal handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs Python's signal handlers. Once one has raised, every further wait of the same call gives up too.
pub fn is_interrupted() -> bool {
    if RAISED.with_borrow(Option::is_none) {
        RAISED.set(Python::try_attach(|py| py.check_signals().err()).flatten());
    }
    RAISED.with_borrow(Option::is_some)
}

/// `paths` become the `filename` and `filename2` of an error.
pub fn call<T: Send>(
    py: Python<'_>,
    paths: &[&Path],
    work: impl FnOnce() -> zf_client::Result<T> + Send,
) -> PyResult<T> {
    let result = py.detach(work);
    match RAISED.take() {
        Some(raised) => Err(raised),
        None => result.map_err(|error| exception(py, &error, paths).unwrap_or_else(|failure| failure)),
    }
}

fn exception(py: Python<'_>, error: &Error, paths: &[&Path]) -> PyResult<PyErr> {
    let errno = error.errno().raw_os_error();
    let message = match error {
        Error::BadTarget { .. } => return Ok(pyo3::exceptions::PyValueError::new_err(error.to_string())),
        Error::Os(_) => py.import("os")?.call_method1("strerror", (errno,))?.extract()?,
        _ => error.to_string(),
    };
    let class = match error {
        Error::HandleLost => py.get_type::<StaleHandleError>(),
        Error::LockLost => py.get_type::<LockLostError>(),
        Error::WritesLost => py.get_type::<WritesLostError>(),
        Error::OutcomeUnknown => py.get_type::<OutcomeUnknownError>(),
        // Its constructor picks the subclass that goes with the errno.
        _ => py.get_type::<PyOSError>(),
    };
    let [filename, filename2] = [0, 1].map(|index| paths.get(index).map(|path| path.as_os_str()));
    Ok(PyErr::from_value(class.call1((errno, message, filename, py.None(), filename2))?))
}
