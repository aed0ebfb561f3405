//! Extended attributes, with Linux's namespaces and limits.

use std::ops::ControlFlow;

use bytes::Bytes;
use zf_log::Effect;

use crate::access::{Access, Credentials};
use crate::attrs::{Attrs, InodeId, Kind, STICKY, Stat};
use crate::change::Edit;
use crate::error::{Errno, Result, require};
use crate::locks::LOSERS_XATTR;
use crate::name::Name;
use crate::pages::Xattrs;
use crate::txn::Txn;

/// The limit of one value, and of the list of an inode's names.
pub const MAX_XATTR_LEN: usize = 64 << 10;
/// The limit of all values of an inode, which are in memory together when it is listed.
const MAX_TOTAL_LEN: usize = 1 << 20;
/// The most attributes that one record takes from a doomed inode.
const REMOVAL_STEP: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrMode {
    Create,
    Replace,
    Either,
}

impl Txn<'_> {
    pub fn get_xattr(&mut self, who: &Credentials, ino: InodeId, name: &[u8]) -> Result<Bytes> {
        let (_, name) = self.check_xattr(who, ino, name, Access::READ)?;
        Ok(self.shard(ino)?.get::<Xattrs>(ino, &name)?.ok_or(Errno::NODATA)?.clone())
    }

    /// The names, each followed by a NUL.
    pub fn list_xattrs(&mut self, who: &Credentials, ino: InodeId) -> Result<Bytes> {
        self.stat(ino)?;
        let mut list = Vec::new();
        self.each_xattr(ino, |name, _| {
            if **name != *LOSERS_XATTR && (who.is_root() || !name.starts_with(b"trusted.")) {
                list.extend(name.iter().chain(&[0]));
            }
            ControlFlow::Continue(())
        })?;
        Ok(list.into())
    }

    pub fn set_xattr(
        &mut self,
        who: &Credentials,
        ino: InodeId,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        let (stat, name) = self.check_xattr(who, ino, name, Access::WRITE)?;
        require(value.len() <= MAX_XATTR_LEN, Errno::TOOBIG)?;
        let (mut exists, mut names_len, mut values_len) = (false, name.len() + 1, value.len());
        self.each_xattr(ino, |other, value| {
            exists |= *other == name;
            if *other != name {
                names_len += other.len() + 1;
                values_len += value.len();
            }
            ControlFlow::Continue(())
        })?;
        require(!exists || mode != XattrMode::Create, Errno::EXIST)?;
        require(exists || mode != XattrMode::Replace, Errno::NODATA)?;
        require(names_len <= MAX_XATTR_LEN && values_len <= MAX_TOTAL_LEN, Errno::NOSPC)?;
        self.change(ino, Edit::PutXattr { name, value: Bytes::copy_from_slice(value) });
        self.update(&stat, Some(Attrs { ctime: self.now(), ..stat.attrs }));
        Ok(())
    }

    pub fn remove_xattr(&mut self, who: &Credentials, ino: InodeId, name: &[u8]) -> Result<()> {
        let (stat, name) = self.check_xattr(who, ino, name, Access::WRITE)?;
        require(self.shard(ino)?.get::<Xattrs>(ino, &name)?.is_some(), Errno::NODATA)?;
        self.effect = Effect::Shrinks;
        self.change(ino, Edit::RemoveXattr { name });
        self.update(&stat, Some(Attrs { ctime: self.now(), ..stat.attrs }));
        Ok(())
    }

    /// Checks that `who` may read or write the attribute.
    pub fn check_xattr(
        &mut self,
        who: &Credentials,
        ino: InodeId,
        name: &[u8],
        access: Access,
    ) -> Result<(Stat, Name)> {
        let (stat, name) = (self.stat(ino)?, Name::xattr(name)?);
        let writing = access == Access::WRITE;
        let refusal = if writing { Errno::PERM } else { Errno::NODATA };
        if name.starts_with(b"user.") {
            require(matches!(stat.attrs.kind, Kind::File | Kind::Directory), refusal)?;
            let sticky = stat.attrs.is_dir() && stat.attrs.permissions & STICKY != 0;
            require(!(writing && sticky) || who.owns(&stat.attrs), refusal)?;
            who.check(access, &stat.attrs)?;
        } else if name.starts_with(b"trusted.") {
            require(who.is_root(), refusal)?;
        } else if name.starts_with(b"security.") {
            require(!writing || who.is_root(), refusal)?;
        } else {
            // That includes ACLs: storing them without enforcing them would mislead.
            return Err(Errno::OPNOTSUPP.into());
        }
        Ok((stat, name))
    }

    pub(crate) fn remove_some_xattrs(&mut self, ino: InodeId) -> Result<()> {
        let mut names = Vec::new();
        self.each_xattr(ino, |name, _| {
            names.push(name.clone());
            if names.len() < REMOVAL_STEP { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        assert!(!names.is_empty(), "a swept inode that still has nodes has extended attributes");
        names.into_iter().for_each(|name| self.change(ino, Edit::RemoveXattr { name }));
        Ok(())
    }

    fn each_xattr(&mut self, ino: InodeId, visit: impl FnMut(&Name, &Bytes) -> ControlFlow<()>) -> Result<()> {
        let last = Name::xattr(&[u8::MAX]).expect("it is a valid name");
        self.shard(ino)?.scan::<Xattrs>(ino, &Name::default()..=&last, visit)
    }
}
