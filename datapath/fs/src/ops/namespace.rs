//! Making, linking, removing and renaming.

use bytes::Bytes;
use zf_log::Effect;

use crate::access::{Access, Credentials};
use crate::attrs::{Attrs, Cookie, InodeId, Kind, Link, SETGID, Stat, Timestamp};
use crate::change::Edit;
use crate::error::{Errno, Result, require};
use crate::name::Name;
use crate::pages::{Entry, Listing, Names};
use crate::tally::Count;
use crate::txn::Txn;

const MAX_TARGET_LEN: usize = 4095;

/// An inode to create.
#[derive(Clone, Copy, Debug)]
pub struct NewNode<'a> {
    pub kind: Kind,
    /// Only the permission bits count.
    pub mode: u32,
    /// If it is not the creator. Clients cannot choose.
    pub owner: Option<u32>,
    pub gid: u32,
    pub rdev: u32,
    pub target: &'a [u8],
}

impl NewNode<'_> {
    pub fn new(kind: Kind, mode: u32, gid: u32) -> Self {
        Self { kind, mode, owner: None, gid, rdev: 0, target: &[] }
    }
}

/// What a removal is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Directory,
    NonDirectory,
    Either,
}

/// An entry, with the inodes at both its ends.
struct Named {
    dir: Stat,
    name: Name,
    cookie: Cookie,
    target: Stat,
}

impl Txn<'_> {
    pub fn create(&mut self, who: &Credentials, dir: InodeId, name: &[u8], node: NewNode<'_>) -> Result<Stat> {
        let name = Name::entry(name)?;
        if node.kind == Kind::Symlink {
            require(node.target.len() <= MAX_TARGET_LEN, Errno::NAMETOOLONG)?;
            require(!node.target.is_empty(), Errno::NOENT)?;
            require(!node.target.contains(&0), Errno::INVAL)?;
        }
        let mut dir = self.dir_with_room_for(who, dir, &name)?;

        let now = self.now();
        let mut attrs = Attrs::new(node.kind, node.mode as u16 & 0o7777, node.owner.unwrap_or(who.uid), node.gid, now);
        (attrs.rdev, attrs.size) = (node.rdev, node.target.len() as u64);
        if dir.attrs.permissions & SETGID != 0 {
            attrs.gid = dir.attrs.gid;
        }
        if attrs.is_dir() {
            attrs.permissions |= dir.attrs.permissions & SETGID;
            dir.attrs.nlink = dir.attrs.nlink.checked_add(1).ok_or(Errno::MLINK)?;
        } else if !who.may_use_group(attrs.gid) {
            attrs.permissions &= !SETGID;
        }
        let mut stat = Stat { ino: self.unused_ino()?, attrs };
        self.add_entry(&mut dir, name, None, &mut stat, now);
        self.change(dir.ino, Edit::SetAttrs(dir.attrs));
        self.change(stat.ino, Edit::Create { attrs: stat.attrs, target: Bytes::copy_from_slice(node.target) });
        self.counts_as = Some(Count::created(node.kind));
        Ok(stat)
    }

    /// An unlinked file that is still open may get a name again.
    pub fn link(&mut self, who: &Credentials, ino: InodeId, dir: InodeId, name: &[u8]) -> Result<Stat> {
        let name = Name::entry(name)?;
        let mut dir = self.dir_with_room_for(who, dir, &name)?;
        let old = self.stat(ino)?;
        require(!old.attrs.is_dir(), Errno::PERM)?;

        let (mut new, now) = (old, self.now());
        new.attrs.nlink = old.attrs.nlink.checked_add(1).ok_or(Errno::MLINK)?;
        self.add_entry(&mut dir, name, None, &mut new, now);
        self.change(dir.ino, Edit::SetAttrs(dir.attrs));
        self.update(&old, Some(new.attrs));
        self.counts_as = Some(Count::LinksCreated);
        Ok(new)
    }

    pub fn unlink(&mut self, who: &Credentials, dir: InodeId, name: &[u8], expect: Expect) -> Result<()> {
        let Named { mut dir, name, cookie, target: victim } = self.existing_entry(who, (dir, name))?;
        self.check_removal(who, &dir, &victim, expect)?;

        let now = self.now();
        (self.effect, self.counts_as) = (Effect::Shrinks, Some(Count::deleted(victim.attrs.kind)));
        self.drop_link(&mut dir, cookie, &victim, now)?;
        dir.attrs.touch(now);
        self.change(dir.ino, Edit::Unlink { name, cookie });
        self.change(dir.ino, Edit::SetAttrs(dir.attrs));
        Ok(())
    }

    /// Returns the new entry, unless both names were links to one inode, when nothing happens.
    pub fn rename(&mut self, who: &Credentials, from: (InodeId, &[u8]), to: (InodeId, &[u8])) -> Result<Option<Link>> {
        let (old_name, new_name) = (Name::entry(from.1)?, Name::entry(to.1)?);
        let (mut old_dir, mut new_dir) = (self.searchable_dir(who, from.0)?, self.searchable_dir(who, to.0)?);
        let (old_cookie, mut moved) = self.entry(old_dir.ino, &old_name)?.ok_or(Errno::NOENT)?;
        let replaced = self.entry(new_dir.ino, &new_name)?;
        if replaced.is_some_and(|(_, replaced)| replaced.ino == moved.ino) {
            return Ok(None);
        }
        let changes_parent = moved.attrs.is_dir() && old_dir.ino != new_dir.ino;
        require(!changes_parent || !self.is_within(new_dir.ino, moved.ino)?, Errno::INVAL)?;
        who.check(Access::WRITE, &old_dir.attrs)?;
        who.check_sticky(&old_dir.attrs, &moved.attrs)?;
        who.check(Access::WRITE, &new_dir.attrs)?;

        let now = self.now();
        if let Some((cookie, victim)) = &replaced {
            let expect = if moved.attrs.is_dir() { Expect::Directory } else { Expect::NonDirectory };
            self.check_removal(who, &new_dir, victim, expect)?;
            self.drop_link(&mut new_dir, *cookie, victim, now)?;
        }
        if changes_parent {
            old_dir.attrs.nlink -= 1;
            new_dir.attrs.nlink = new_dir.attrs.nlink.checked_add(1).ok_or(Errno::MLINK)?;
        }
        // A replaced name keeps its cookie, so that a listing under way sees it exactly once.
        self.add_entry(&mut new_dir, new_name, replaced.map(|(cookie, _)| cookie), &mut moved, now);
        self.change(old_dir.ino, Edit::Unlink { name: old_name, cookie: old_cookie });
        self.change(moved.ino, Edit::SetAttrs(moved.attrs));
        self.change(new_dir.ino, Edit::SetAttrs(new_dir.attrs));
        if old_dir.ino != new_dir.ino {
            old_dir.attrs.touch(now);
            self.change(old_dir.ino, Edit::SetAttrs(old_dir.attrs));
        }
        self.counts_as = Some(Count::renamed(moved.attrs.kind));
        Ok(moved.attrs.link)
    }

    /// Like `rename`, but fails if the new name is taken.
    pub fn rename_to_new(&mut self, who: &Credentials, from: (InodeId, &[u8]), to: (InodeId, &[u8])) -> Result<()> {
        self.existing_entry(who, from)?;
        let new_dir = self.searchable_dir(who, to.0)?;
        require(self.entry(new_dir.ino, &Name::entry(to.1)?)?.is_none(), Errno::EXIST)?;
        self.rename(who, from, to).map(drop)
    }

    /// Makes each of two names lead where the other did.
    pub fn exchange(&mut self, who: &Credentials, one: (InodeId, &[u8]), other: (InodeId, &[u8])) -> Result<()> {
        let (one, other) = (self.existing_entry(who, one)?, self.existing_entry(who, other)?);
        if one.target.ino == other.target.ino {
            return Ok(());
        }
        let (changes_parent, now) = (one.dir.ino != other.dir.ino, self.now());
        for (place, mut arriving) in [(&one, other.target), (&other, one.target)] {
            let (mut dir, is_dir) = (place.dir, arriving.attrs.is_dir());
            require(!(changes_parent && is_dir && self.is_within(dir.ino, arriving.ino)?), Errno::INVAL)?;
            who.check(Access::WRITE, &dir.attrs)?;
            who.check_sticky(&dir.attrs, &place.target.attrs)?;
            if changes_parent {
                let without = dir.attrs.nlink - u32::from(place.target.attrs.is_dir());
                dir.attrs.nlink = without.checked_add(is_dir.into()).ok_or(Errno::MLINK)?;
            }
            self.add_entry(&mut dir, place.name.clone(), Some(place.cookie), &mut arriving, now);
            self.change(arriving.ino, Edit::SetAttrs(arriving.attrs));
            self.change(dir.ino, Edit::SetAttrs(dir.attrs));
        }
        Ok(())
    }

    fn existing_entry(&mut self, who: &Credentials, (dir, name): (InodeId, &[u8])) -> Result<Named> {
        let name = Name::entry(name)?;
        let dir = self.searchable_dir(who, dir)?;
        let (cookie, target) = self.entry(dir.ino, &name)?.ok_or(Errno::NOENT)?;
        Ok(Named { dir, name, cookie, target })
    }

    /// The directory and name of an inode below `root`: by the entry it was reached through if that still stands, else
    /// by its only one.
    pub fn name_of(&mut self, ino: InodeId, reached_by: Option<Link>, root: InodeId) -> Result<(InodeId, Name)> {
        require(ino != root && ino != InodeId::ROOT, Errno::BUSY)?;
        let attrs = self.stat(ino)?.attrs;
        let only = attrs.link.filter(|_| attrs.is_dir() || attrs.nlink == 1);
        for link in [reached_by, only].into_iter().flatten() {
            if self.stored_inode(link.dir)?.is_some()
                && self.is_within(link.dir, root)?
                && let Some((name, entry)) = self.shard(link.dir)?.get::<Listing>(link.dir, &link.cookie)?
                && entry.ino == ino
            {
                return Ok((link.dir, name.clone()));
            }
        }
        Err(Errno::NOENT.into())
    }

    fn searchable_dir(&mut self, who: &Credentials, ino: InodeId) -> Result<Stat> {
        let dir = self.stat(ino)?;
        require(dir.attrs.is_dir(), Errno::NOTDIR)?;
        require(dir.attrs.nlink > 0, Errno::NOENT)?;
        who.check(Access::SEARCH, &dir.attrs)?;
        Ok(dir)
    }

    fn dir_with_room_for(&mut self, who: &Credentials, ino: InodeId, name: &Name) -> Result<Stat> {
        let dir = self.searchable_dir(who, ino)?;
        require(self.shard(ino)?.get::<Names>(ino, name)?.is_none(), Errno::EXIST)?;
        who.check(Access::WRITE, &dir.attrs)?;
        Ok(dir)
    }

    fn entry(&mut self, dir: InodeId, name: &Name) -> Result<Option<(Cookie, Stat)>> {
        let Some(&(cookie, entry)) = self.shard(dir)?.get::<Names>(dir, name)? else { return Ok(None) };
        Ok(Some((cookie, self.stat(entry.ino)?)))
    }

    fn check_removal(&mut self, who: &Credentials, dir: &Stat, victim: &Stat, expect: Expect) -> Result<()> {
        who.check(Access::WRITE, &dir.attrs)?;
        who.check_sticky(&dir.attrs, &victim.attrs)?;
        if victim.attrs.is_dir() {
            require(expect != Expect::NonDirectory, Errno::ISDIR)?;
            require(!self.inode(victim.ino)?.has_entries(), Errno::NOTEMPTY)
        } else {
            require(expect != Expect::Directory, Errno::NOTDIR)
        }
    }

    /// Adds the entry, and notes it in `dir` and `target`, whose attributes the caller stores.
    fn add_entry(&mut self, dir: &mut Stat, name: Name, cookie: Option<Cookie>, target: &mut Stat, now: Timestamp) {
        let cookie = cookie.unwrap_or_else(|| dir.attrs.next_cookie(self.fs.epoch));
        dir.attrs.touch(now);
        target.attrs.ctime = now;
        target.attrs.link = Some(Link { dir: dir.ino, cookie });
        self.change(dir.ino, Edit::Link { name, cookie, entry: Entry { ino: target.ino, kind: target.attrs.kind } });
    }

    /// Takes a link from `victim`, whose entry the caller removes or replaces.
    fn drop_link(&mut self, dir: &mut Stat, cookie: Cookie, victim: &Stat, now: Timestamp) -> Result<()> {
        let mut attrs = Attrs { ctime: now, nlink: victim.attrs.nlink - 1, ..victim.attrs };
        if attrs.is_dir() {
            attrs.nlink = 0;
            dir.attrs.nlink -= 1;
        }
        let link = Some(Link { dir: dir.ino, cookie });
        if attrs.nlink == 0 {
            if !self.is_open(victim.ino) {
                return self.destroy(victim);
            }
            // An orphan still belongs to the subtree that it was last in.
            attrs.link = link;
        } else if attrs.link == link {
            attrs.link = None;
        }
        self.update(victim, Some(attrs));
        Ok(())
    }
}
