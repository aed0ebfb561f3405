//! What a run has shown so far.

/// What must hold in every state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    /// No node may answer while a reply of another may still reach a client.
    OneServes,
    /// No node serves with a token under which an acknowledged write was lost.
    NoFalseFsync,
    TokensNeverShrink,
    /// What was fsynced to the journals is in every later leader's log, unless an operator has forced a recovery.
    FsyncedIsKept,
    /// A leader's log begins with exactly what earlier epochs have made durable.
    DurableIsKept,
    /// A tail is never applied once a later term has been activated.
    NoVoidTail,
    /// One failure of a Connected pair loses nothing that was acknowledged.
    SurvivesOneFailure,
    /// Once faults stop, the pair serves and is Connected in bounded time, with no operator.
    Recovers,
    /// So does the owner alone after Solo, and either node alone after a clean stop.
    RecoversAlone,
}

/// What a scenario must reach, so that it does not pass for want of trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    HandoverProof,
    WitnessProof,
    RestartProof,
    FullGrace,
    AbandonedClaim,
    CleanStop,
    Suspension,
    Revival,
    /// Connected, Solo and Connected again, under one leader.
    Reconnection,
    LateSwap,
    FencedOpening,
    InheritedTail,
    LostWrite,
    ForcedRecovery,
    ServesAlone,
    JournaledFsync,
    JournalRecovery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    broken: u32,
    seen: u32,
}

impl Record {
    pub fn require(&mut self, promise: Promise, holds: bool) {
        self.broken |= u32::from(!holds) << promise as u32;
    }

    pub fn note(&mut self, sight: Sight, is_seen: bool) {
        self.seen |= u32::from(is_seen) << sight as u32;
    }

    pub fn keeps(self, promise: Promise) -> bool {
        self.broken & 1 << promise as u32 == 0
    }

    pub fn has_seen(self, sight: Sight) -> bool {
        self.seen & 1 << sight as u32 != 0
    }

    pub fn forget_sights(&mut self) {
        self.seen = 0;
    }
}
