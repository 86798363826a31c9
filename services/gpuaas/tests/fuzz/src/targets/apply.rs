//! The files of `gpuaas apply`.

use std::{collections::BTreeSet, path::Path};

use cli::parsers::{Document, File};
use serde_json::{Value, json};

use super::saved_on_windows;

pub fn accepts(input: &[u8]) -> bool {
    let read = read(input);
    for other in saved_on_windows(input) {
        assert_eq!(self::read(&other), read);
    }
    if let Err(mistake) = &read {
        let rest = mistake.strip_prefix("f.yaml:").expect("a mistake names the file");
        let line = rest.split(':').next().and_then(|line| line.parse().ok()).unwrap_or(0);
        let ends = input.iter().filter(|byte| b"\r\n".contains(byte)).count();
        assert!(line <= ends + 2, "{mistake}");
    }
    read.is_ok()
}

/// What the file would cost, and what reaches its nodes.
fn read(input: &[u8]) -> Result<Value, String> {
    let document = Document::decode(Path::new("f.yaml"), input).map_err(|it| it.to_string())?;
    let wanted = File::parse(document).map_err(|it| it.to_string())?.wanted;

    let mut names = BTreeSet::new();
    let nodes = Vec::from_iter(wanted.nodes.iter().map(|nodes| {
        let count = nodes.count.as_ref().map_or(1, |count| count.value);
        assert!(count <= 1024 && names.insert(&nodes.name.value.0));
        assert!(nodes.labels.keys().all(|key| !key.starts_with("gpuaas/")));
        json!([nodes.name.value.0, nodes.flavor.value, count, nodes.user_data])
    }));
    let clusters = Vec::from_iter(wanted.clusters.iter().map(|cluster| {
        assert!(cluster.workers.value <= 1024);
        json!([cluster.name.value.0, cluster.flavor.value, cluster.workers.value])
    }));
    let volumes = Vec::from_iter(wanted.volumes.iter().map(|volume| volume.size.0));
    // With a dot, one file could take another's volumes for its own.
    assert!(!wanted.name.0.contains('.'));
    Ok(json!([wanted.name.0, nodes, clusters, volumes]))
}
