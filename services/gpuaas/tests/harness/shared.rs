use std::{
    future::pending,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use tokio::sync::Mutex;

use super::{Site, Stack};

/// Idling for this long costs about as much as starting again.
const LINGER: Duration = Duration::from_secs(45);

/// A stack for several tests. It runs while they use it, and not for the rest of the suite.
pub struct Shared(Mutex<Weak<Stack>>);

impl Shared {
    pub const fn new() -> Self {
        Self(Mutex::const_new(Weak::new()))
    }

    /// Runs `start` unless the stack is up. It then stays up until the calling test has ended.
    pub async fn site(&self, start: impl Future<Output = Stack>) -> Site {
        let mut running = self.0.lock().await;
        let stack = match running.upgrade() {
            Some(stack) => stack,
            None => Arc::new(start.await),
        };
        *running = Arc::downgrade(&stack);
        drop(running);

        let hold = Hold(Arc::clone(&stack));
        // A test's runtime drops its tasks as it ends.
        tokio::spawn(async move {
            let _hold = hold;
            pending::<()>().await;
        });
        Site::await_ready(&stack.dir).await
    }
}

struct Hold(Arc<Stack>);

impl Drop for Hold {
    fn drop(&mut self) {
        let stack = Arc::clone(&self.0);
        thread::spawn(move || {
            thread::sleep(LINGER);
            drop(stack);
        });
    }
}
