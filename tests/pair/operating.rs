//! The admin service, checkpoints and replicas of a pair.

use zf_harness::{Errno, ROOT};
use zf_rpc::messages::{CreateDirectory, Created, Stats, StreamStats};
use zf_rpc::{Client, Code, Target};

use crate::bucket::{Node, assert_says, puts_segment};
use crate::kit::{Model, Op, Setup};
use crate::support::{Member, Pair, RUNTIME, fsync_under, until};

fn admin(member: &Member) -> Client {
    RUNTIME.block_on(Client::connect(&Target::Unix(member.node.site.rpc_socket()))).unwrap()
}

fn create(admin: &Client, path: &str) -> Result<bool, Option<Code>> {
    let call =
        admin.call::<Created>("CreateDirectory", CreateDirectory { path: path.into(), mode: 0o777, uid: 0, gid: 0 });
    RUNTIME.block_on(call).map(|created| created.is_new).map_err(|error| error.code())
}

#[test]
fn only_the_node_with_authority_answers_and_a_call_ends_when_that_does() {
    let mut pair = Pair::start();
    assert_eq!(create(&admin(&pair.standby), "volume"), Err(Some(Code::Unavailable)));
    assert_says(pair.standby.run("flush", &[]), "does not serve");
    assert_eq!(create(&admin(&pair.leader), "volume"), Ok(true));
    pair.kill_leader();
    pair.until_takeover();
    let leader = admin(&pair.leader);
    assert_eq!(create(&leader, "volume"), Ok(false));

    // Alone and without the store, it loses its grant.
    let mut stats =
        RUNTIME.block_on(leader.stream::<Stats>("StreamStats", StreamStats { interval_ms: 600_000 })).unwrap();
    assert!(RUNTIME.block_on(stats.message()).is_ok());
    let _outage = pair.leader.node.hold(|_| true);
    assert_eq!(create(&leader, "another"), Err(Some(Code::Unavailable)));
    assert_eq!(RUNTIME.block_on(stats.message()).unwrap_err().code(), Code::Unavailable);
}

#[test]
fn a_restore_outranks_the_marker_and_whatever_the_standby_holds() {
    let (mut pair, mut model) = (Pair::start(), Model::default());
    pair.leader.mount().run(&mut model, [Op::Create("kept".into())]);
    pair.leader.run("checkpoint", &["create", "then"]).unwrap();
    let token = pair.leader.token();
    let _unstored = pair.leader.node.hold(puts_segment);
    pair.leader.mount().apply(&Op::Create("only on the standby".into())).unwrap();

    pair.freeze_leader();
    pair.standby.freeze();
    Node::new(&pair.medium, Setup::ROOMY).site.ask(&["checkpoint", "restore", "then", "--force"]).unwrap();
    pair.leader.kill();
    pair.standby.thaw();
    pair.until_takeover();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Err(Errno::STALE));

    pair.leader.mount().apply(&Op::Create("undone again".into())).unwrap();
    let token = pair.leader.token();
    pair.leader.stop();
    pair.leader.run("checkpoint", &["restore", "then"]).unwrap();
    pair.leader.start();
    pair.leader.until_serving();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Err(Errno::STALE));
}

#[test]
fn a_replica_with_a_nodes_own_file_follows_through_a_failover() {
    let (mut pair, mut model) = (Pair::start(), Model::default());
    let site = &pair.standby.node.site;
    let replica = site.try_start(site.command_of(&["run", "--read-only", "--listen", "127.0.0.1:0"])).unwrap();
    let mut reader = crate::kit::Mount::new(&replica);
    pair.leader.mount().run(&mut model, [Op::Create("inherited".into()), Op::write("inherited", 0, "data".into())]);
    pair.kill_leader();
    pair.until_takeover();
    pair.leader.mount().run(&mut model, [Op::Create("last".into()), Op::Fsync]);
    until("the last change shows", || reader.client.walk(ROOT, "last").is_ok());
    reader.assert_tree(&model);
}
