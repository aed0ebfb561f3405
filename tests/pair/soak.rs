//! Failover after failover under one load.

use crate::bucket::COLLECTING;
use crate::kit::Setup;
use crate::support::{InFlight, Load, Pair};

#[test]
#[ignore = "takes a minute"]
fn long_twenty_failovers_under_load_leave_a_sound_volume() {
    let mut pair = Pair::start_with(Setup { memory_gb: Setup::TINY.memory_gb, flush_interval_secs: 1, ..COLLECTING });
    let (load, token) = (Load::start(&pair), pair.leader.token());
    for failover in 0..20 {
        match failover % 10 {
            0 | 5 => pair.switch_over(),
            kind => {
                match kind {
                    1 | 6 => pair.kill_leader_with(InFlight::Accepted),
                    2 | 7 => pair.kill_leader_with(InFlight::Unshipped),
                    3 | 8 => pair.leader.stop(),
                    4 => pair.kill_leader(),
                    _ => {
                        pair.freeze_leader();
                        pair.leader.kill_with_witness();
                    }
                }
                pair.until_takeover();
                pair.standby.start();
            }
        }
        load.until_progress();
        pair.until_connected();
    }
    assert_eq!((pair.leader.status().failovers, pair.leader.token()), (20, token));
    load.finish(&pair.leader);
    pair.standby.stop();
    pair.stop_and_fsck();
}
