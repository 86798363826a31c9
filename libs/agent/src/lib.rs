//! The node agent's protocol and task catalogue, over a Host trait.
