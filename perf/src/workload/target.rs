//! The multiples of a peer's rate that zerofs-fast aims for.

use super::{Case, Inputs, Shape, Workload};
use crate::server::{DIOD, FAR_MS, Placement, ZEROFS};

impl Case {
    /// Targets are set for the usual inputs only.
    pub fn target(self, placement: Placement, inputs: Inputs, peer: &str) -> Option<f64> {
        if inputs != Inputs::default() || self.size != self.workload.usual_size() {
            return None;
        }
        let by_shape = match (peer, placement) {
            (ZEROFS, Placement { pair: false, store_ms: 0, .. }) => standalone(self.workload)?.0,
            (DIOD, Placement { pair: false, store_ms: 0, .. }) => standalone(self.workload)?.1,
            (ZEROFS, Placement { pair: true, store_ms: 0, .. }) => pair(self.workload)?,
            (ZEROFS, Placement { journals, store_ms: FAR_MS, .. }) => {
                let applies = (self.workload, self.shape) == (Workload::WriteFsync, Shape::Depth1);
                return applies.then_some(if journals { 100. } else { 5. });
            }
            _ => return None,
        };
        by_shape.get(self.shape as usize).copied()
    }
}

/// Against ZeroFS on MinIO, and against diod in a directory.
fn standalone(workload: Workload) -> Option<([f64; 3], [f64; 3])> {
    Some(match workload {
        Workload::Getattr | Workload::Lookup => ([2., 3., 1.8], [3., 6., 2.5]),
        Workload::Create => ([4., 5., 4.], [3., 4., 2.5]),
        Workload::Rename => ([4., 10., 4.], [4., 6., 4.]),
        Workload::Unlink => ([4., 6., 4.], [4., 5., 4.]),
        Workload::List => ([8., 8., 8.], [2., 2., 2.]),
        Workload::RandomRead => ([5., 8., 5.], [2.5, 3., 2.]),
        Workload::RandomWrite => ([10., 15., 10.], [2., 3., 2.]),
        Workload::Append => ([10., 50., 10.], [2.5, 3., 2.]),
        Workload::SeqWrite => ([2., 2., 2.], [2., 2., 2.]),
        Workload::SeqRead => ([2., 3., 3.], [2., 1., 1.]),
        Workload::WriteFsync => ([3., 10., 3.], [2., 3., 3.]),
        _ => return None,
    })
}

fn pair(workload: Workload) -> Option<[f64; 3]> {
    Some(match workload {
        Workload::RandomWrite => [5., 20., 8.],
        Workload::Create => [4., 15., 4.],
        Workload::SeqWrite => [2.5, 2.5, 2.5],
        _ => return None,
    })
}
