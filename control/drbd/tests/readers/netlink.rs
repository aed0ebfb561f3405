//! Replies that are damaged, late or from different moments.

use std::io::ErrorKind;

use zf_drbd::ReadError;
use zf_drbd::netlink::{Family, Unusable, Version};

use crate::copies;
use crate::replay::{
    CODE, COMMAND, CONNECTIONS, DEVICES, FLAGS, KIND, Kernel, PEER_DEVICES, RESOURCES, SEQUENCE, VERSION, converse,
    unhex,
};

/// Reads a healthy pair after `spoil` has had its way with the replies to `command`.
fn error_after(command: u8, spoil: impl FnOnce(&mut Vec<Vec<u8>>)) -> ReadError {
    let mut kernel = Kernel::load("netlink/healthy-2");
    spoil(kernel.replies(command));
    kernel.read().unwrap_err()
}

/// Calls `check` for each byte of each reply, with a kernel whose reply `spoil` has changed at that byte.
fn at_every_byte(kernel: &Kernel, spoil: impl Fn(&mut Vec<u8>, usize), check: impl Fn(&Kernel)) {
    let mut spoilt = kernel.clone();
    for (&command, dump) in &kernel.dumps {
        for (index, reply) in dump.replies.iter().enumerate() {
            for at in 0..reply.len() {
                spoil(&mut spoilt.replies(command)[index], at);
                check(&spoilt);
                spoilt.replies(command)[index].clone_from(reply);
            }
        }
    }
}

#[test]
fn a_reply_that_is_cut_short_is_an_error() {
    for state in ["netlink/healthy-2", "drbd-8.4/healthy"] {
        at_every_byte(&Kernel::load(state), Vec::truncate, |kernel| {
            assert!(matches!(kernel.read(), Err(ReadError::BadReply(_))));
        });
    }
}

#[test]
fn a_garbled_byte_never_adds_a_copy() {
    for state in ["netlink/peer-lost-tiebreaker-up", "netlink/protocol-a", "drbd-8.4/peer-lost"] {
        at_every_byte(
            &Kernel::load(state),
            |reply, at| reply[at] = !reply[at],
            |kernel| assert!(kernel.read().iter().flat_map(copies).all(|count| count <= 1), "{state}"),
        );
    }
}

#[test]
fn a_reply_must_answer_this_very_request() {
    for command in [RESOURCES, DEVICES, CONNECTIONS, PEER_DEVICES] {
        for (index, at) in [(0, SEQUENCE.end - 1), (1, SEQUENCE.end - 1), (0, KIND), (0, COMMAND), (0, VERSION)] {
            let error = error_after(command, |replies| replies[index][at] ^= 1);
            assert!(matches!(error, ReadError::BadReply(_)), "{error}");
        }
    }
}

#[test]
fn a_reading_owes_nothing_to_the_one_before() {
    let healthy = Kernel::load("netlink/healthy-2");
    let (mut dialogue, mut recorded) = (healthy.dialogue(), Vec::new());
    let first = converse(&mut dialogue, |request| {
        recorded.push(healthy.answer(request));
        healthy.answer(request)
    });
    assert_eq!(copies(&first.unwrap()), [2]);

    let mut alone = healthy.clone();
    alone.replies(PEER_DEVICES).remove(0);
    assert_eq!(copies(&converse(&mut dialogue, |request| alone.answer(request)).unwrap()), [1]);

    let error = converse(&mut dialogue, |_| recorded.remove(0)).unwrap_err();
    assert!(error.to_string().contains("answers another request"), "{error}");
}

#[test]
fn the_kernels_complaints_end_a_reading() {
    let interrupted = error_after(PEER_DEVICES, |replies| replies[1][FLAGS] |= 0x10);
    assert!(matches!(interrupted, ReadError::Interrupted), "{interrupted}");
    assert!(matches!(error_after(CONNECTIONS, |replies| replies[0][CODE] = 129), ReadError::Code(129)));
    // As NLMSG_ERROR, and as the NLMSG_DONE of a dump that failed.
    for kind in [2, 3] {
        let error = error_after(DEVICES, |replies| {
            replies[1][KIND] = kind;
            replies[1][16..].copy_from_slice(&(-12i32).to_le_bytes());
        });
        assert!(matches!(&error, ReadError::Refused(cause) if cause.kind() == ErrorKind::OutOfMemory), "{error}");
    }
}

#[test]
fn a_disk_that_is_listed_twice_does_not_count_twice() {
    for command in [DEVICES, CONNECTIONS, PEER_DEVICES] {
        let error = error_after(command, |replies| replies.insert(0, replies[0].clone()));
        assert!(matches!(error, ReadError::Duplicate(_)), "{error}");
    }
}

#[test]
fn several_messages_may_share_a_datagram() {
    let kernel = Kernel::load("netlink/healthy-3");
    let packed = converse(&mut kernel.dialogue(), |request| vec![kernel.answer(request).concat()]);
    assert_eq!(packed.unwrap(), kernel.read().unwrap());
}

/// What is read if the state changes after `dumps` of the four.
fn read_across(before: &str, dumps: usize, after: &str) -> Result<Vec<u8>, ReadError> {
    let (kernels, mut asked) = ([before, after].map(|state| Kernel::load(&format!("netlink/{state}"))), 0);
    let resource = converse(&mut kernels[0].dialogue(), |request| {
        asked += 1;
        kernels[usize::from(asked > dumps)].answer(request)
    });
    resource.map(|resource| copies(&resource))
}

#[test]
fn a_change_between_the_dumps_adds_no_copy() {
    for dumps in 1..4 {
        // A peer that returns, or is switched to protocol C, has not been there for the writes so far.
        assert_eq!(read_across("peer-disconnected", dumps, "healthy-2").unwrap(), [1]);
        assert_eq!(read_across("protocol-a", dumps, "healthy-2").unwrap(), [1]);
        // One copy before and another after do not add up to two.
        assert!(read_across("peer-resyncing", dumps, "local-diskless").unwrap()[0] <= 1);
        assert!(matches!(read_across("healthy-2", dumps, "resource-down"), Err(ReadError::Down { .. })));
    }
}

#[test]
fn the_family_is_looked_up_by_name_and_known_by_version() {
    assert_eq!(Family::request(), unhex("20000000 1000 0100 01000000 00000000 03010000 0900 0200 6472626400000000"));
    let reply = |version: u8| {
        let head = "30000000 1000 0000 01000000 07000000 01020000 0900 0200 6472626400000000 0600 0100 23000000";
        Family::from_reply(&unhex(&format!("{head} 0800 0300 {version:02x}000000"))).unwrap()
    };
    assert_eq!(reply(1), Ok(Family { id: 0x23, version: Version::Drbd84 }));
    assert_eq!(reply(2), Ok(Family { id: 0x23, version: Version::Drbd9 }));
    assert_eq!(reply(3), Err(Unusable::UnknownVersion(3)));
    let no_such_family = [unhex("34000000 0200 0000 01000000 07000000 feffffff"), Family::request()].concat();
    assert_eq!(Family::from_reply(&no_such_family).unwrap(), Err(Unusable::Absent));
}
