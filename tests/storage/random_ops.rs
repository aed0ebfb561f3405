//! Random operations give the same answers and the same tree as the model, also across restarts.

use crate::kit::{Model, Mount, Op, Setup, for_each_seed};

const ROUNDS: usize = 4;
const OPS_PER_ROUND: usize = 300;

/// Each start takes the next of `setups`. The server is stopped and killed by turns.
fn agrees_with_the_model(setups: &[Setup]) {
    for_each_seed(1, |rng| {
        let (site, mut model) = (setups[0].site(), Model::default());
        for (round, setup) in setups.iter().cycle().enumerate().take(ROUNDS) {
            setup.apply_to(&site);
            let server = site.start();
            let mut mount = Mount::new(&server);
            mount.assert_holds(&model);
            for _ in 0..OPS_PER_ROUND {
                let op = Op::random(rng, &model);
                mount.mirror(&mut model, &op);
            }
            mount.assert_holds(&model);
            if round % 2 == 0 {
                mount.apply(&Op::Fsync).unwrap();
                server.kill();
            } else {
                server.stop();
            }
            model.disconnect();
        }
        Mount::new(&site.start()).assert_holds(&model);
    });
}

#[test]
fn with_everything_in_memory() {
    agrees_with_the_model(&[Setup::ROOMY]);
}

#[test]
fn with_constant_eviction_and_lz4() {
    agrees_with_the_model(&[Setup { compression: "lz4", ..Setup::TINY }]);
}

/// A long log is replayed in little memory, and one file comes to have frames of both codecs.
#[test]
fn with_settings_that_change_at_each_start() {
    agrees_with_the_model(&[Setup { compression: "lz4", ..Setup::ROOMY }, Setup::TINY, Setup::TINY]);
}
