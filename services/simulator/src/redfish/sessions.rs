//! The BMCs' login sessions, which a restart forgets.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::inventory::MachineId;

/// How long an idle session lasts on a DGX H100.
pub const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PER_BMC: usize = 4;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<MachineId, Bmc>>);

#[derive(Default)]
struct Bmc {
    open: Vec<Session>,
    logins: u64,
    logouts: u64,
}

struct Session {
    id: String,
    token: String,
    used_at: Instant,
}

impl Bmc {
    fn expire(&mut self) {
        self.open.retain(|session| session.used_at.elapsed() < TIMEOUT);
    }
}

impl Sessions {
    /// The new session's id and token, unless the BMC has too many.
    pub fn open(&self, machine: MachineId) -> Option<(String, String)> {
        self.with(machine, |bmc| {
            (bmc.open.len() < MAX_PER_BMC).then(|| {
                bmc.logins += 1;
                let (id, token) = (bmc.logins.to_string(), Uuid::new_v4().simple().to_string());
                let used_at = Instant::now();
                bmc.open.push(Session { id: id.clone(), token: token.clone(), used_at });
                (id, token)
            })
        })
    }

    /// Whether the token is good at this BMC. Its session then lives on.
    pub fn touch(&self, machine: MachineId, token: &[u8]) -> bool {
        self.with(machine, |bmc| {
            let session = bmc.open.iter_mut().find(|session| session.token.as_bytes() == token);
            session.map(|session| session.used_at = Instant::now()).is_some()
        })
    }

    pub fn end(&self, machine: MachineId, id: &str) -> bool {
        self.with(machine, |bmc| {
            let ended = bmc.open.extract_if(.., |session| session.id == id).count() > 0;
            bmc.logouts += u64::from(ended);
            ended
        })
    }

    pub fn forget_all(&self) {
        self.0.lock().values_mut().for_each(|bmc| bmc.open.clear());
    }

    /// The counts of each BMC that has been asked for a session, for tests.
    pub fn dump(&self) -> Value {
        let mut bmcs = self.0.lock();
        let counts = bmcs.iter_mut().map(|(machine, bmc)| {
            bmc.expire();
            let Bmc { open, logins, logouts } = bmc;
            (machine.to_string(), json!({"open": open.len(), "logins": logins, "logouts": logouts}))
        });
        json!({"sessions": counts.collect::<Value>()})
    }

    fn with<T>(&self, machine: MachineId, access: impl FnOnce(&mut Bmc) -> T) -> T {
        let mut bmcs = self.0.lock();
        let bmc = bmcs.entry(machine).or_default();
        bmc.expire();
        access(bmc)
    }
}
