//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the whole process, so nothing is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
