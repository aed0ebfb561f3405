//! Extended attributes.

use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use zf_client::{Bytes, Errno, Result, XattrMode};

use super::Filesystem;
use crate::abi::{Count, SetxattrIn, op};
use crate::message::{Reply, Request};

impl Filesystem {
    pub(super) fn get_xattr(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (room, inode) = (request.take::<Count>()?.count, self.inodes.get(request.header.node)?);
        let name = (request.header.opcode == op::GETXATTR).then(|| request.name()).transpose()?;
        // The kernel asks for `security.capability` before the first write to a file and before each chown, and `ls` for ACLs.
        let is_bare = inode.state().is_bare_until.is_some_and(|until| Instant::now() < until);
        let node = || inode.any_node(&self.client, request.who());
        let value = match name {
            Some(name) if name.as_bytes().starts_with(b"system.") => return Err(Errno::OPNOTSUPP.into()),
            Some(name) if is_bare && name.as_bytes().starts_with(b"security.") => return Err(Errno::NODATA.into()),
            Some(name) => node().xattr(name).wait()?,
            None => {
                let names = node().xattr_names().wait()?;
                names.iter().flat_map(|name| name.as_bytes().iter().copied().chain([0])).collect::<Bytes>()
            }
        };
        match room as usize {
            0 => reply.put(&Count { count: value.len() as u32, _pad: 0 }),
            room if room < value.len() => return Err(Errno::RANGE.into()),
            _ => reply.data = value,
        }
        Ok(())
    }

    pub(super) fn set_xattr(&self, request: &mut Request<'_>) -> Result<()> {
        let inode = self.inodes.get(request.header.node)?;
        let node = inode.any_node(&self.client, request.who());
        let changed = if request.header.opcode == op::SETXATTR {
            let SetxattrIn { len, flags } = request.take()?;
            let modes = [XattrMode::Either, XattrMode::Create, XattrMode::Replace];
            let mode = modes.into_iter().find(|&mode| mode as u32 == flags).ok_or(Errno::INVAL)?;
            node.set_xattr(request.name()?, request.bytes(len)?, mode).wait()
        } else {
            node.remove_xattr(request.name()?).wait()
        };
        inode.note_change().is_bare_until = None;
        changed
    }
}
