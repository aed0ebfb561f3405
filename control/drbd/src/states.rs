//! DRBD's states and settings, with its own words for them. Each list is in the order of DRBD 9's numbers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares an enum that is displayed and serialised as the given words, or else as the names of its variants.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($variant:ident $(= $word:literal)?),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[serde(rename = $word)])? $variant),+
        }

        impl $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => [$($word,)? stringify!($variant)][0]),+
                }
            }

            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|state| state.word() == word)
            }

            pub(crate) fn nth(index: u32) -> Option<Self> {
                Self::ALL.get(index as usize).copied()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }
    };
}

words! {
    Role { Unknown, Primary, Secondary }
}

words! {
    /// `Unknown` is the disk of a peer that is away, and also any state that this list lacks.
    Disk {
        Diskless, Attaching, Detaching, Failed, Negotiating, Inconsistent, Outdated, Unknown = "DUnknown", Consistent,
        UpToDate,
    }
}

words! {
    /// `Unknown` is any state that this list lacks.
    Connection {
        StandAlone, Disconnecting, Unconnected, Timeout, BrokenPipe, NetworkFailure, ProtocolError, TearDown,
        Connecting, Connected, Unknown,
    }
}

words! {
    /// `Unknown` is any state that this list lacks.
    Replication {
        Off, Established, StartingSyncS, StartingSyncT, WFBitMapS, WFBitMapT, WFSyncUUID, SyncSource, SyncTarget,
        VerifyS, VerifyT, PausedSyncS, PausedSyncT, Ahead, Behind, Unknown,
    }
}

words! {
    /// Only on C does a write wait for the peer's disk.
    Protocol { A, B, C }
}

words! {
    Fencing { None = "dont-care", ResourceOnly = "resource-only", ResourceAndStonith = "resource-and-stonith" }
}
