//! The internal certificate authority, identities and TLS settings.
