//! Queue pairs that wait for something that rings no doorbell: a receive, a path or a timer.

use std::collections::BTreeSet;

use crate::table::Handle;

#[derive(Default)]
pub struct Parked {
    qps: BTreeSet<Handle>,
    next: Handle,
}

impl Parked {
    pub fn insert(&mut self, qp: Handle) {
        self.qps.insert(qp);
    }

    pub fn remove(&mut self, qp: Handle) {
        self.qps.remove(&qp);
    }

    /// Takes out at most `count` QPs, in turn.
    pub fn take(&mut self, count: usize) -> Vec<Handle> {
        let in_turn = self.qps.range(self.next..).chain(self.qps.range(..self.next));
        let taken: Vec<_> = in_turn.copied().take(count).collect();
        for &qp in &taken {
            self.qps.remove(&qp);
            self.next = qp + 1;
        }
        taken
    }
}
