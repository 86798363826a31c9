//! Tenants, what lies within them, and who acts in them.

mod account;
mod assertion;
mod hierarchy;
mod membership;
mod principal;
mod removal;
mod secret;
mod spec;
mod tenant;
pub(crate) mod text;

pub use account::{Key, KeyKind, ServiceAccount, allowlist};
pub use assertion::{Assertion, Realm};
pub use hierarchy::{Organization, Project, ProjectState, default_org};
pub use membership::{Membership, Place, Roles, parse_roles};
pub use principal::{Principal, PrincipalKind, Subject};
pub use removal::{Removal, RemovalPhase, SPARED};
pub use secret::{Digest, Secret, SecretKind};
pub use spec::{Profile, Quota, Rules, Spec};
pub(crate) use tenant::view;
pub use tenant::{Deletion, Layer, Phase, Tenant};
