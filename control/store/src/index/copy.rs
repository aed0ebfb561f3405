//! Making the index's files those of another index, by writing only the rows that differ.
//!
//! That takes many batches, so the head must say all the while that the rows are of no one moment.

use std::cmp::Ordering;
use std::mem;

use slatedb::{DbIterator, WriteBatch};

use super::{Index, Rows, Tables};
use crate::error::Result;

const BATCH_LEN: usize = 8 << 20;
/// About what a row takes in memory besides its value.
const ROW_OVERHEAD: usize = 128;

impl Index {
    /// Copies pages and receipts. The head and the epochs stay. The index must be [maintained](Self::maintained).
    pub async fn copy_from(&self, source: &Rows<impl Tables>) -> Result<()> {
        let _tables = self.hold_tables().await;
        let (ours, theirs) = tokio::try_join!(self.rows.filesystem_rows(), source.filesystem_rows())?;
        self.write_differences(ours, theirs).await
    }

    async fn write_differences(&self, mut ours: DbIterator, mut theirs: DbIterator) -> Result<()> {
        let (mut have, mut want) = (ours.next().await?, theirs.next().await?);
        let (mut batch, mut len) = (WriteBatch::new(), 0);
        loop {
            let order = match (&have, &want) {
                (Some(have), Some(want)) => have.key.cmp(&want.key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) if len == 0 => return Ok(()),
                (None, None) => return self.write(batch).await,
            };
            let old = if order.is_le() { mem::replace(&mut have, ours.next().await?) } else { None };
            let new = if order.is_ge() { mem::replace(&mut want, theirs.next().await?) } else { None };
            match (old, new) {
                (Some(old), Some(new)) if old.value == new.value => {}
                (_, Some(new)) => {
                    len += ROW_OVERHEAD + new.value.len();
                    // A copy, since a slice would keep its whole block in memory.
                    batch.put(new.key, new.value);
                }
                (old, None) => {
                    len += ROW_OVERHEAD;
                    batch.delete(old.expect("one of the two has moved").key);
                }
            }
            if len >= BATCH_LEN {
                self.write(mem::take(&mut batch)).await?;
                len = 0;
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
