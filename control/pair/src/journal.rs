//! Carries out what the state machine decides about journals, and has the bucket follow them.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use zf_ha::Marker;
use zf_log::{Epoch, JournalId, Log, Mirror, Position};
use zf_store::{JournalDir, StoreError};

use crate::error::PairError;
use crate::state::{Shared, State};

/// Each time there is something to store, it costs one PUT.
const UPLOAD_PERIOD: Duration = Duration::from_millis(250);
/// A disk that takes this many of those periods over one entry counts as failed.
const MOST_PERIODS: u32 = 40;

impl Shared {
    fn journal_dir(&self) -> Arc<JournalDir> {
        self.journal_dir.clone().expect("only a node with a directory has a journal")
    }

    fn led_log(&self) -> Option<Arc<Log>> {
        self.look(|state, _| state.leading.as_ref().map(|leading| leading.log.clone()))
    }

    pub async fn begin_journal(self: Arc<Self>, epoch: Epoch) {
        let (dir, master) = (self.journal_dir(), self.volume.master().clone());
        let Ok(begun) = self.bulk.spawn_blocking(move || dir.begin(&master)).await else { return };
        let journal = begun.inspect_err(|error| complain(&zf_admin::causes(error))).ok();
        self.tell(|state, _| {
            let followed = state.following.as_ref().filter(|following| following.leadership.epoch == epoch);
            if let Some((following, journal)) = followed.zip(journal.clone()) {
                following.mirror.set_journal(journal);
            }
            state.node.journal_begun(journal.as_ref().map(|journal| journal.id()));
            state.journal = journal;
        });
    }

    pub fn rely_on_journals(&self) {
        let (log, journal) = self.led_log().zip(self.look(|state, _| state.journal.clone())).expect("it is Connected");
        log.rely_on_journals(&journal);
        tracing::info!("fsync now waits for both journals");
    }

    /// Returns when no answer rests any more on what has stopped being relied on.
    pub async fn upload(self: Arc<Self>) {
        let leading = self.look(|state, _| state.leading.as_ref().map(|it| (it.log.clone(), it.exposed)));
        let (log, exposed) = leading.expect("it has been Connected");
        if log.relies_on_journals() {
            tracing::info!("fsync now waits for the bucket");
        }
        let end = log.end_reliance().max(exposed);
        log.progress.until(|| log.gate().durable() >= end).await;
        self.tell(|state, _| state.node.uploaded());
    }

    pub async fn follow_journals(self: Arc<Self>) {
        let (mut last, mut periods) = (None, 0);
        loop {
            sleep(UPLOAD_PERIOD).await;
            let journal = self.look(|state, _| state.journal.clone());
            let entry = journal.as_ref().and_then(|journal| Some((journal.id(), journal.in_flight()?)));
            periods = if mem::replace(&mut last, entry) == entry && entry.is_some() { periods + 1 } else { 0 };
            journal.filter(|_| periods == MOST_PERIODS).iter().for_each(|it| it.fail(io::ErrorKind::TimedOut.into()));
            self.led_log().iter().for_each(|log| log.store_what_was_synced());
            self.step(|state, _| {
                if let Some(journal) = state.journal.take_if(|journal| journal.failure().is_some()) {
                    let error = journal.failure().expect("it has failed");
                    complain(&format!("cannot write {}: {error}", journal.path().display()));
                    state.node.journal_failed();
                }
            });
        }
    }

    /// The tail that this node's journal has.
    pub async fn read_journal(&self, epoch: Epoch) -> Result<Arc<Mirror>, StoreError> {
        let id = self.look(|state, _| state.node.journal()).expect("the claim rests on it");
        tracing::warn!("recovering from this node's journal; writes that were not synced may be lost");
        self.scan(id, epoch).await.map(Arc::new)
    }

    /// It is read only if `marker` names it, since no fsync can come to rest on it later.
    pub async fn measure_old_journal(self: Arc<Self>, id: JournalId, marker: Option<Marker>) -> Result<(), StoreError> {
        let term =
            marker.and_then(|marker| marker.term).filter(|term| term.journals.is_some_and(|named| named.contains(&id)));
        let end = match term {
            Some(term) => self.scan(id, term.epoch).await.map(|tail| tail.progress().accepted),
            None => Ok(Position::default()),
        };
        let has_been_replaced = self.tell(|state, _| {
            let held = state.node.journal();
            state.node.old_journal_ends(end.as_ref().ok().copied());
            held != Some(id)
        });
        if has_been_replaced { Ok(()) } else { end.map(drop) }
    }

    async fn scan(&self, id: JournalId, epoch: Epoch) -> Result<Mirror, StoreError> {
        let (dir, master) = (self.journal_dir(), self.volume.master().clone());
        spawn_blocking(move || dir.recover(id, epoch, &master)).await.expect("a scan does not panic")
    }

    pub fn journal_is_named(&self) -> bool {
        self.look(|State { node, .. }, _| {
            node.journal()
                .zip(node.marker().and_then(Marker::journals))
                .is_some_and(|(own, named)| named.contains(&own))
        })
    }

    /// The other node's journal has the same fsyncs, and gets its turn once this one is out of the way.
    pub fn disown_journal(&self) -> PairError {
        let id = self.look(|state, _| state.node.journal()).expect("the claim rests on it");
        self.journal_dir().set_aside(id).map_or_else(Into::into, PairError::DamagedJournal)
    }
}

pub(crate) fn complain(reason: &str) {
    tracing::error!("this node has no journal, so fsync waits for the bucket; mend that and restart it: {reason}");
}
