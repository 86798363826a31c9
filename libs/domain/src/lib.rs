//! Typed ids, owners, roles, errors, money and time. No I/O.
