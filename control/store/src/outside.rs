//! All that a volume takes from the outside world. Timers are tokio's, which a simulator can pause.

use std::sync::Arc;

use zf_fs::Clock;
use zf_log::Salt;

use crate::disk::Disk;

#[derive(Clone)]
pub struct Outside {
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub disk: Arc<dyn Disk>,
}

/// A source of secret random bytes.
pub trait Entropy: Send + Sync {
    fn fill(&self, bytes: &mut [u8]);

    fn salt(&self) -> Salt {
        let mut salt = Salt([0; _]);
        self.fill(&mut salt.0);
        salt
    }
}
