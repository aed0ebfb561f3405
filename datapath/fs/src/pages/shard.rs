//! The pages behind one lock: all those of the inodes that hash here.
//!
//! A page is changed only while resident, and stays resident until a checkpoint has stored the change. So a page that
//! is absent is current in the index, and a fill can never be stale.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use zf_log::Position;

use super::page::{INODES_PER_PAGE, Inode, Page, PageKey};
use crate::attrs::InodeId;
use crate::checkpoint::Generation;
use crate::error::{Error, Result};

/// A read of the index that requests wait for. While anyone holds it, its page stays resident, so that a request
/// which needs many pages makes progress in a cache of any size.
#[derive(Default)]
pub(crate) struct Fill {
    pub succeeded: OnceLock<bool>,
}

#[derive(Default)]
pub(crate) struct Shard {
    slots: HashMap<PageKey, Slot>,
    loading: HashMap<PageKey, Arc<Fill>>,
    /// Those of them that were asked of an index which no longer applies.
    void: HashSet<PageKey>,
    /// Pages that the current holder of the lock needed and did not find.
    missed: RefCell<Vec<PageKey>>,
    /// Resident pages, in the order in which eviction considers them.
    clock: VecDeque<PageKey>,
    /// How many open fids each inode has.
    pub handles: HashMap<InodeId, u32>,

    generation: Generation,
    /// The end of the record that is being applied.
    pub applying: Position,
    /// The pages changed in this generation.
    dirty: Vec<PageKey>,
    /// The weight of pages that have joined `dirty` since this was last taken.
    pub newly_dirty: usize,
    /// Pages of the generation being checkpointed, as they were when it ended.
    captured: Vec<(PageKey, Option<Bytes>)>,
    /// The change in the weight of all slots since this was last taken.
    pub growth: isize,
}

struct Slot {
    page: Page,
    /// As of the last fill or capture. The backlog covers growth since then.
    weight: usize,
    used: Cell<bool>,
    fill: Weak<Fill>,
    dirtied: Generation,
    /// Whether the page has changes that no checkpoint has copied yet.
    uncaptured: bool,
    /// The end of the newest record that changed the page, or for a page of inodes anything of theirs.
    changed_at: Position,
}

impl Slot {
    /// Returns the growth.
    fn reweigh(&mut self) -> isize {
        // Hash tables run half empty, and the allocator rounds sizes up.
        let weight = 2 * size_of::<(PageKey, Self)>() + self.page.weight() * 9 / 8;
        weight as isize - mem::replace(&mut self.weight, weight) as isize
    }

    fn capture(&mut self, key: PageKey, captured: &mut Vec<(PageKey, Option<Bytes>)>) -> isize {
        self.uncaptured = false;
        captured.push((key, self.page.encode()));
        self.reweigh()
    }
}

impl Shard {
    pub fn new(generation: Generation) -> Self {
        Self { generation, ..Self::default() }
    }

    fn slot(&self, key: PageKey) -> Result<&Slot> {
        let Some(slot) = self.slots.get(&key) else {
            self.missed.borrow_mut().push(key);
            return Err(Error::Stall);
        };
        slot.used.set(true);
        Ok(slot)
    }

    pub(super) fn page(&self, key: PageKey) -> Result<&Page> {
        Ok(&self.slot(key)?.page)
    }

    pub(super) fn prefetch(&self, key: PageKey) {
        let _stall = self.slot(key);
    }

    pub fn inode(&self, ino: InodeId) -> Result<Option<&Inode>> {
        Ok(self.inode_and_position(ino)?.0)
    }

    /// The inode, and the position that any answer about it depends on.
    pub fn inode_and_position(&self, ino: InodeId) -> Result<(Option<&Inode>, Position)> {
        let slot = self.slot(PageKey::of_inode(ino))?;
        let Page::Inodes(inodes) = &slot.page else { unreachable!("the key names a page of inodes") };
        Ok((inodes[(ino.0 % INODES_PER_PAGE) as usize].as_deref(), slot.changed_at))
    }

    /// Unlike `inode`, this does not ask for a page that is absent.
    pub fn resident_inode(&self, ino: InodeId) -> Option<&Inode> {
        self.slots.get(&PageKey::of_inode(ino)).and_then(|_| self.inode(ino).ok()?)
    }

    fn slot_mut(&mut self, key: PageKey) -> &mut Slot {
        let slot = self.slots.get_mut(&key).expect("a page is read before it is changed");
        slot.changed_at = self.applying;
        if slot.dirtied != self.generation {
            if slot.uncaptured {
                // The running checkpoint has not come to this page yet, and needs it as it is now.
                self.growth += slot.capture(key, &mut self.captured);
            }
            (slot.dirtied, slot.uncaptured) = (self.generation, true);
            self.dirty.push(key);
            self.newly_dirty += slot.weight;
        }
        slot
    }

    pub(super) fn page_mut(&mut self, key: PageKey) -> &mut Page {
        &mut self.slot_mut(key).page
    }

    pub(super) fn inode_mut(&mut self, ino: InodeId) -> &mut Inode {
        self.change_inode(ino).as_mut().expect("a tree's inode exists")
    }

    /// The inode's place in its page.
    pub fn change_inode(&mut self, ino: InodeId) -> &mut Option<Box<Inode>> {
        let slot = self.slot_mut(PageKey::of_inode(ino));
        let Page::Inodes(inodes) = &mut slot.page else { unreachable!("the key names a page of inodes") };
        &mut inodes[(ino.0 % INODES_PER_PAGE) as usize]
    }

    /// Saves a read of the index for a page whose ids have only just been allocated.
    pub fn assume_no_inodes(&mut self, ino: InodeId) {
        let key = PageKey::of_inode(ino);
        if !self.slots.contains_key(&key) && !self.loading.contains_key(&key) {
            self.add_page(key, Page::no_inodes());
        }
    }

    pub(super) fn add_page(&mut self, key: PageKey, page: Page) {
        self.add_slot(key, page, Weak::new());
    }

    fn add_slot(&mut self, key: PageKey, page: Page, fill: Weak<Fill>) {
        let (dirtied, changed_at) = Default::default();
        let mut slot = Slot { page, weight: 0, used: Cell::new(true), fill, dirtied, uncaptured: false, changed_at };
        self.growth += slot.reweigh();
        assert!(self.slots.insert(key, slot).is_none(), "a page is resident once");
        self.clock.push_back(key);
    }

    /// Adds a fill for each missed page to `fills`, and the pages that nobody is reading yet to `unread`.
    pub fn take_misses(&mut self, fills: &mut Vec<Arc<Fill>>, unread: &mut Vec<PageKey>) {
        let missed = self.missed.get_mut();
        missed.dedup();
        for key in missed.drain(..) {
            let fill = self.loading.entry(key).or_insert_with(|| {
                unread.push(key);
                Arc::default()
            });
            fills.push(fill.clone());
        }
    }

    /// Ends a fill; `None` if it failed.
    pub(super) fn filled(&mut self, key: PageKey, page: Option<Page>) {
        let fill = self.loading.remove(&key).expect("the page was loading");
        // Whoever waits for a void fill misses the page again, and starts another.
        let is_void = self.void.remove(&key);
        fill.succeeded.get_or_init(|| page.is_some() || is_void);
        if let Some(page) = page.filter(|_| !is_void) {
            self.add_slot(key, page, Arc::downgrade(&fill));
        }
    }

    /// Starts `next`, and returns the pages that the ending generation changed.
    pub fn end_generation(&mut self, next: Generation) -> Vec<PageKey> {
        self.generation = next;
        mem::take(&mut self.dirty)
    }

    /// Copies pages of the ended generation, and returns them with all those that writers had to copy first.
    pub fn capture(&mut self, keys: &[PageKey]) -> Vec<(PageKey, Option<Bytes>)> {
        for &key in keys {
            let slot = self.slots.get_mut(&key).expect("a dirty page stays resident");
            if slot.dirtied != self.generation {
                self.growth += slot.capture(key, &mut self.captured);
            }
        }
        mem::take(&mut self.captured)
    }

    /// On a standby: the leader's checkpoint at `position` holds every page that has not changed since. The others now
    /// belong to generation `next`.
    pub fn follow_checkpoint(&mut self, position: Position, next: Generation) {
        self.generation = next;
        self.dirty.retain(|key| {
            let slot = self.slots.get_mut(key).expect("a dirty page stays resident");
            self.growth += slot.reweigh();
            slot.uncaptured = slot.changed_at > position;
            slot.dirtied = if slot.uncaptured { next } else { Generation::default() };
            slot.uncaptured
        });
    }

    pub(super) fn weight(&self) -> usize {
        self.slots.values().map(|slot| slot.weight).sum()
    }

    /// Takes all but the fills in flight, which end in the shard that began them.
    pub(super) fn take_pages(&mut self) -> Self {
        let loading = mem::take(&mut self.loading);
        mem::replace(self, Self { loading, ..Self::default() })
    }

    /// Keeps only the open handles. Returns the rest, for dropping outside the lock.
    pub(super) fn start_over(&mut self, generation: Generation) -> Self {
        let mut old = self.take_pages();
        (self.generation, self.handles) = (generation, mem::take(&mut old.handles));
        self.void = self.loading.keys().copied().collect();
        old
    }

    /// Moves the clock's hand a little, and returns the evicted pages for dropping outside the lock.
    pub(super) fn evict_some(&mut self, indexed: Generation) -> Vec<Page> {
        let mut evicted = Vec::new();
        // In proportion to its size, so that pages age alike in large and small shards.
        for _ in 0..self.clock.len().div_ceil(super::cache::VISITS_PER_TURN) {
            let key = self.clock.pop_front().expect("the clock has at least that many pages");
            let Entry::Occupied(entry) = self.slots.entry(key) else { unreachable!("the clock lists resident pages") };
            let slot = entry.get();
            if slot.used.take() || slot.dirtied > indexed || slot.fill.strong_count() > 0 {
                self.clock.push_back(key);
            } else {
                self.growth -= slot.weight as isize;
                evicted.push(entry.remove().page);
            }
        }
        // The shard of one huge directory must not keep its huge tables once the pages have gone.
        if self.slots.capacity() > 4 * self.slots.len() + 64 {
            self.slots.shrink_to(2 * self.slots.len());
            self.clock.shrink_to(2 * self.slots.len());
        }
        evicted
    }
}
