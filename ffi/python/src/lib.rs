//! `zerofs_fast._native`: the calls of `zf-client`, each made without the GIL. `_native.pyi` has their types.
//! What is better said in Python, such as file objects, is in the package around it.

#![cfg(feature = "extension")]

mod buffers;
mod call;
mod client;
mod file;
mod values;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{client::Session, file::Handle};
}
