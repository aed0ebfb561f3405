//! What is sent again, and how, with a clock that the test sets.

use bytes::BytesMut;
use zf_wire::{Envelope, Header, Reply};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Script {
    session: Session,
    dir: Fid,
    now: Duration,
}

fn server(epoch: u64) -> Server {
    Server { terms: Terms { dialect: Dialect::F, msize: 4096 }, token: 1, epoch }
}

impl Script {
    fn new() -> Self {
        let mut session = Session::new(server(1), 77);
        let dir = session.add_fid(Identity::new(0, 0), Some(InodeId(0)), None);
        Self { session, dir, now: Duration::ZERO }
    }

    fn unlink(&mut self) -> CallId {
        self.session.submit(&Request::Unlinkat { dfid: self.dir, name: Str(b"a"), flags: 0 }, Bytes::new()).unwrap()
    }

    /// The mutations that go out now.
    fn sent(&mut self) -> Vec<(Tag, Envelope)> {
        let (mut out, mut sent) = (Outbox::default(), Vec::new());
        self.session.transmit(self.now, &mut out);
        while let Ok(Header { len, tag, .. }) = Header::decode(&out.tail) {
            let (envelope, _) = Request::decode(&out.tail.split_to(len as usize), Dialect::F).unwrap();
            sent.extend((envelope.op_id != 0).then_some((tag, envelope)));
        }
        sent
    }

    /// Returns whether the connection is of further use.
    fn refuse(&mut self, tag: Tag, ecode: u32) -> bool {
        let mut frame = BytesMut::new();
        Reply::Lerror { ecode }.encode(tag, &mut frame);
        self.session.receive(frame.freeze()).is_ok()
    }

    fn move_after(&mut self, seconds: u32) {
        self.session.disconnect();
        self.now += seconds * SECOND;
        let files = self.session.begin_replay();
        self.session.end_replay(files, Some(server(self.session.server.epoch + 1)), self.now);
    }
}

#[test]
fn retries_keep_the_id_and_the_origin_and_stop_at_120_s() {
    let mut script = Script::new();
    let call = script.unlink();
    let (_, first) = script.sent()[0];
    assert_eq!((first.flags, first.origin_epoch), (Envelope::FIRST, 1));
    for seconds in [60, 59] {
        script.move_after(seconds);
        assert_eq!(script.sent()[0].1, Envelope { flags: Envelope::RETRY, ..first });
    }
    script.session.disconnect();
    script.session.expire(script.now + SECOND);
    assert!(matches!(script.session.take(call), Some(Err(Error::OutcomeUnknown))));

    script.move_after(1);
    let _ = script.unlink();
    assert!(matches!(script.sent()[..], [(_, next)] if next.op_id != first.op_id));
}

#[test]
fn a_retry_that_grows_old_in_the_backlog_is_not_sent() {
    let mut script = Script::new();
    let call = script.unlink();
    script.sent();
    script.move_after(119);
    script.now += SECOND;
    assert_eq!(script.sent(), []);
    assert!(matches!(script.session.take(call), Some(Err(Error::OutcomeUnknown))));
}

#[test]
fn reads_and_unsent_changes_wait_without_limit() {
    let mut script = Script::new();
    let read = script.session.submit(&Request::Statfs { fid: script.dir }, Bytes::new()).unwrap();
    script.sent();
    let _ = script.unlink();
    script.move_after(1000);
    assert!(matches!(script.sent()[..], [(_, Envelope { flags: Envelope::FIRST, origin_epoch: 2, .. })]));
    assert!(!script.session.is_answered(read));
}

#[test]
fn only_a_clean_refusal_of_the_only_attempt_makes_a_first_again() {
    let mut script = Script::new();
    let call = script.unlink();
    let (tag, first) = script.sent()[0];
    assert!(!script.refuse(tag, 107));
    script.move_after(1000);
    let (tag, second) = script.sent()[0];
    assert_eq!(second, Envelope { origin_epoch: 2, ..first });

    let mut tag = tag;
    for ecode in [108, 107] {
        assert!(!script.refuse(tag, ecode));
        script.move_after(1);
        let (new_tag, retry) = script.sent()[0];
        assert_eq!(retry, Envelope { flags: Envelope::RETRY, ..second });
        tag = new_tag;
    }
    assert!(script.refuse(tag, 2));
    assert!(matches!(script.session.take(call), Some(Err(Error::Os(Errno::NOENT)))));
}

#[test]
fn a_change_that_nobody_waits_for_is_not_sent_again() {
    let mut script = Script::new();
    let call = script.unlink();
    script.sent();
    assert!(script.session.take(call).is_none());
    script.move_after(0);
    assert_eq!(script.sent(), []);
    assert!(script.session.calls.is_empty());
}
