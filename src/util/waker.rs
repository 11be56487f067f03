//! Waking a thread only if it sleeps.

use crate::util::sync::AtomicU8;
use crate::util::sync::Ordering::SeqCst;

const AWAKE: u8 = 0;
const NOTIFIED: u8 = 1;
const PARKED: u8 = 2;

/// The owning thread calls [`Waker::clear_notification`], checks for work, and sleeps only if
/// [`Waker::park`] returns true. Other threads enqueue work first, and then call [`Waker::wake`].
pub struct Waker {
    state: AtomicU8,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Waker {
    /// `wake` ends the owner's sleep, or its next one.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Waker {
        Waker { state: AtomicU8::new(AWAKE), wake: Box::new(wake) }
    }

    pub fn wake(&self) {
        if self.state.swap(NOTIFIED, SeqCst) == PARKED {
            (self.wake)();
        }
    }

    pub fn clear_notification(&self) {
        self.state.store(AWAKE, SeqCst);
    }

    /// Returns false if `wake` was called since the last `clear_notification`.
    pub fn park(&self) -> bool {
        self.state.compare_exchange(AWAKE, PARKED, SeqCst, SeqCst).is_ok()
    }
}
