//! Open files and directories.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use zf_client::{Access, Errno, Node, Result};

use super::inodes::Inode;
use super::listing::Cursor;
use super::writes::Heard;

pub(super) struct Handle {
    pub inode: Arc<Inode>,
    pub node: Node,
    pub access: Access,
    pub heard: Heard,
    pub cursor: Mutex<Option<Cursor>>,
}

#[derive(Default)]
pub(super) struct Handles(Mutex<Slab<Arc<Handle>>>);

impl Handles {
    /// Returns the kernel's name for it.
    pub fn add(&self, inode: Arc<Inode>, node: Node, access: Access) -> u64 {
        let (heard, cursor) = (Heard::at_opening(&inode), Default::default());
        let handle = Arc::new(Handle { inode, node, access, heard, cursor });
        handle.inode.state().last_opened = Arc::downgrade(&handle);
        self.0.lock().insert(handle) as u64
    }

    pub fn get(&self, fh: u64) -> Result<Arc<Handle>> {
        Ok(self.0.lock().get(fh as usize).ok_or(Errno::BADF)?.clone())
    }

    pub fn remove(&self, fh: u64) -> Result<Arc<Handle>> {
        Ok(self.0.lock().try_remove(fh as usize).ok_or(Errno::BADF)?)
    }

    pub fn all(&self) -> Vec<Arc<Handle>> {
        self.0.lock().iter().map(|(_, handle)| handle.clone()).collect()
    }
}
