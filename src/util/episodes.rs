//! Measures how long a sampled condition has held.

/// The total time for which a periodically sampled condition has been true.
#[derive(Default)]
pub struct Episodes {
    ended_ms: i64,
    since_ms: Option<i64>,
}

impl Episodes {
    pub fn record(&mut self, is_true: bool, now_ms: i64) {
        if !is_true {
            self.ended_ms = self.lengths_ms(now_ms).0;
        }
        self.since_ms = is_true.then(|| self.since_ms.unwrap_or(now_ms));
    }

    /// Returns the total duration, and the duration of the current interval.
    pub fn lengths_ms(&self, now_ms: i64) -> (i64, i64) {
        let current_ms = self.since_ms.map_or(0, |since_ms| (now_ms - since_ms).max(0));
        (self.ended_ms + current_ms, current_ms)
    }
}
