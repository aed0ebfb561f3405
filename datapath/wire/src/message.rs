//! Every message, as one table per direction from which both the encoder and the decoder are made.

use bytes::BytesMut;

use crate::field::{Data, DecodeError, Field, List, Str};
use crate::types::{Fid, Lock, Qid, SetAttr, Stat, StatFs, Tag};

macro_rules! messages {
    ($(#[$doc:meta])* $name:ident { $($code:literal $variant:ident { $($field:ident: $type:ty),* })* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name<'a> { $($variant { $($field: $type),* }),* }

        impl<'a> $name<'a> {
            /// The type byte of the frame's header.
            #[inline]
            pub fn kind(&self) -> u8 {
                match self { $(Self::$variant { .. } => $code),* }
            }

            #[inline]
            pub(crate) fn put_body(&self, out: &mut BytesMut) {
                match self { $(Self::$variant { $($field),* } => { $($field.put(out);)* })* }
            }

            #[inline]
            pub(crate) fn from_body(kind: u8, mut body: &'a [u8]) -> Result<Self, DecodeError> {
                let message = match kind {
                    $($code => Self::$variant { $($field: Field::take(&mut body)?),* },)*
                    _ => return Err(DecodeError::UnknownType(kind)),
                };
                if body.is_empty() { Ok(message) } else { Err(DecodeError::Surplus(body.len())) }
            }
        }
    };
}

messages! {
    /// A T-message. Types from 228 up belong to the Z dialect, and those from 200 to 208 to ours.
    Request {
        8 Statfs { fid: Fid }
        12 Lopen { fid: Fid, flags: u32 }
        14 Lcreate { fid: Fid, name: Str<'a>, flags: u32, mode: u32, gid: u32 }
        16 Symlink { dfid: Fid, name: Str<'a>, target: Str<'a>, gid: u32 }
        18 Mknod { dfid: Fid, name: Str<'a>, mode: u32, major: u32, minor: u32, gid: u32 }
        20 Rename { fid: Fid, dfid: Fid, name: Str<'a> }
        22 Readlink { fid: Fid }
        24 Getattr { fid: Fid, mask: u64 }
        26 Setattr { fid: Fid, set: SetAttr }
        30 Xattrwalk { fid: Fid, newfid: Fid, name: Str<'a> }
        32 Xattrcreate { fid: Fid, name: Str<'a>, size: u64, flags: u32 }
        40 Readdir { fid: Fid, cookie: u64, count: u32 }
        50 Fsync { fid: Fid, datasync: u32 }
        52 Lock { fid: Fid, kind: u8, flags: u32, lock: Lock<'a> }
        54 Getlock { fid: Fid, kind: u8, lock: Lock<'a> }
        70 Link { dfid: Fid, fid: Fid, name: Str<'a> }
        72 Mkdir { dfid: Fid, name: Str<'a>, mode: u32, gid: u32 }
        74 Renameat { old_dfid: Fid, old_name: Str<'a>, new_dfid: Fid, new_name: Str<'a> }
        76 Unlinkat { dfid: Fid, name: Str<'a>, flags: u32 }
        100 Version { msize: u32, version: Str<'a> }
        102 Auth { afid: Fid, uname: Str<'a>, aname: Str<'a>, n_uname: u32 }
        104 Attach { fid: Fid, afid: Fid, uname: Str<'a>, aname: Str<'a>, n_uname: u32 }
        108 Flush { oldtag: Tag }
        110 Walk { fid: Fid, newfid: Fid, names: List<'a, Str<'a>> }
        116 Read { fid: Fid, offset: u64, count: u32 }
        118 Write { fid: Fid, offset: u64, data: Data<'a> }
        120 Clunk { fid: Fid }
        122 Remove { fid: Fid }
        200 Renameat2 { old_dfid: Fid, old_name: Str<'a>, new_dfid: Fid, new_name: Str<'a>, flags: u32 }
        202 Getxattr { fid: Fid, name: Str<'a> }
        204 Setxattr { fid: Fid, name: Str<'a>, flags: u32, value: Data<'a> }
        206 Removexattr { fid: Fid, name: Str<'a> }
        208 Seek { fid: Fid, offset: u64 }
        228 Fallocate { fid: Fid, offset: u64, length: u64, mode: u32 }
        230 Lopenatread { fid: Fid, newfid: Fid, flags: u32, count: u32 }
        232 Fsyncdur { fid: Fid, flags: u32, token: u64 }
        233 Getlineage {}
        236 Lopenat { fid: Fid, newfid: Fid, flags: u32 }
        238 Lcreateattr { dfid: Fid, newfid: Fid, name: Str<'a>, flags: u32, mode: u32, gid: u32 }
        240 Mkdirattr { dfid: Fid, name: Str<'a>, mode: u32, gid: u32 }
        242 Symlinkattr { dfid: Fid, name: Str<'a>, target: Str<'a>, gid: u32 }
        244 Mknodattr { dfid: Fid, name: Str<'a>, mode: u32, major: u32, minor: u32, gid: u32 }
        246 Linkattr { dfid: Fid, fid: Fid, name: Str<'a> }
        248 Setattrattr { fid: Fid, set: SetAttr }
        250 Rebind { fid: Fid, inode: u64, root: u64, flags: u8, uname: Str<'a>, n_uname: u32 }
        252 Walkgetattr { fid: Fid, newfid: Fid, names: List<'a, Str<'a>> }
        254 Readdirattr { fid: Fid, cookie: u64, count: u32 }
    }
}

messages! {
    /// An R-message. Tfsyncdur is answered with `Fsync`.
    Reply {
        7 Lerror { ecode: u32 }
        9 Statfs { statfs: StatFs }
        13 Lopen { qid: Qid, iounit: u32 }
        15 Lcreate { qid: Qid, iounit: u32 }
        17 Symlink { qid: Qid }
        19 Mknod { qid: Qid }
        21 Rename {}
        23 Readlink { target: Str<'a> }
        25 Getattr { valid: u64, stat: Stat }
        27 Setattr {}
        31 Xattrwalk { size: u64 }
        33 Xattrcreate {}
        41 Readdir { data: Data<'a> }
        51 Fsync {}
        53 Lock { status: u8 }
        55 Getlock { kind: u8, lock: Lock<'a> }
        71 Link {}
        73 Mkdir { qid: Qid }
        75 Renameat {}
        77 Unlinkat {}
        101 Version { msize: u32, version: Str<'a> }
        105 Attach { qid: Qid }
        109 Flush {}
        111 Walk { qids: List<'a, Qid> }
        117 Read { data: Data<'a> }
        119 Write { count: u32 }
        121 Clunk {}
        123 Remove {}
        201 Renameat2 {}
        203 Getxattr { data: Data<'a> }
        205 Setxattr {}
        207 Removexattr {}
        209 Seek { start: u64, end: u64 }
        229 Fallocate {}
        231 Lopenatread { qid: Qid, iounit: u32, eof: u8, data: Data<'a> }
        234 Getlineage { token: u64, writer_epoch: u64 }
        237 Lopenat { qid: Qid, iounit: u32 }
        239 Lcreateattr { iounit: u32, stat: Stat }
        241 Mkdirattr { stat: Stat }
        243 Symlinkattr { stat: Stat }
        245 Mknodattr { stat: Stat }
        247 Linkattr { stat: Stat }
        249 Setattrattr { stat: Stat }
        251 Rebind { qid: Qid }
        253 Walkgetattr { qids: List<'a, Qid>, stat: Stat }
        255 Readdirattr { data: Data<'a> }
    }
}
