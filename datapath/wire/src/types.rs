//! The compound values that messages share.

use bytes::BytesMut;

use crate::field::{DecodeError, Field, Str, wire_struct};

macro_rules! wire_id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            pub const NONE: Self = Self(<$int>::MAX);
        }

        impl Field<'_> for $name {
            #[inline]
            fn put(&self, out: &mut BytesMut) {
                self.0.put(out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self, DecodeError> {
                <$int>::take(input).map(Self)
            }
        }
    };
}
wire_id!(
    /// A client's handle on an inode.
    Fid(u32)
);
wire_id!(
    /// Pairs a reply with its request.
    Tag(u16)
);

wire_struct!(
    /// The server's name for an inode; `path` is the inode id.
    Qid { kind: u8, version: u32, path: u64 }
);

wire_struct!(
    /// A time since the Unix epoch. Linux sends earlier times in two's complement.
    Time { sec: i64, nsec: u64 }
);

wire_struct!(
    /// The attributes of an inode.
    Stat {
        qid: Qid,
        mode: u32,
        uid: u32,
        gid: u32,
        nlink: u64,
        rdev: u64,
        size: u64,
        blksize: u64,
        blocks: u64,
        atime: Time,
        mtime: Time,
        ctime: Time,
        btime: Time,
        generation: u64,
        data_version: u64,
    }
);

impl Stat {
    pub const LEN: usize = 145;
}

wire_struct!(
    /// A change of attributes; `valid` says which fields count.
    SetAttr { valid: u32, mode: u32, uid: u32, gid: u32, size: u64, atime: Time, mtime: Time }
);

wire_struct!(
    /// The body of Rstatfs.
    StatFs {
        kind: u32,
        bsize: u32,
        blocks: u64,
        bfree: u64,
        bavail: u64,
        files: u64,
        ffree: u64,
        fsid: u64,
        namelen: u32,
    }
);

wire_struct!(
    /// A byte range and its holder. A length of 0 reaches to the end of the file.
    Lock<'a> { start: u64, length: u64, proc_id: u32, client_id: Str<'a> }
);

/// One entry in the payload of Rreaddir, or with `stat` of Rreaddirattr.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirEntry<'a> {
    pub qid: Qid,
    pub cookie: u64,
    pub dtype: u8,
    pub name: &'a [u8],
    pub stat: Option<Stat>,
}

impl<'a> DirEntry<'a> {
    const FIXED_LEN: usize = 24;

    pub const fn encoded_len(name_len: usize, with_stat: bool) -> usize {
        Self::FIXED_LEN + name_len + if with_stat { Stat::LEN } else { 0 }
    }

    #[inline]
    pub fn encode(&self, out: &mut BytesMut) {
        // Listings are thousands of entries long, so the fixed part goes out in one copy.
        let mut fixed = [0; Self::FIXED_LEN];
        fixed[0] = self.qid.kind;
        fixed[1..5].copy_from_slice(&self.qid.version.to_le_bytes());
        fixed[5..13].copy_from_slice(&self.qid.path.to_le_bytes());
        fixed[13..21].copy_from_slice(&self.cookie.to_le_bytes());
        fixed[21] = self.dtype;
        fixed[22..].copy_from_slice(&u16::try_from(self.name.len()).expect("a name fits its count").to_le_bytes());
        out.extend_from_slice(&fixed);
        out.extend_from_slice(self.name);
        if let Some(stat) = &self.stat {
            stat.put(out);
        }
    }

    /// Takes the next entry off the front of `payload`.
    #[inline]
    pub fn decode(payload: &mut &'a [u8], with_stat: bool) -> Result<Self, DecodeError> {
        Ok(Self {
            qid: Field::take(payload)?,
            cookie: Field::take(payload)?,
            dtype: Field::take(payload)?,
            name: Str::take(payload)?.0,
            stat: with_stat.then(|| Stat::take(payload)).transpose()?,
        })
    }
}
